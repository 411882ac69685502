// SPDX-License-Identifier: MIT
//
// The little of the BPF interface that the probe uses. It is spelled out here so that the object depends
// on the compiler alone, and not on the headers of the machine that builds it.
#pragma once

typedef unsigned char u8;
typedef int s32;
typedef unsigned int u32;
typedef long long s64;
typedef unsigned long long u64;
typedef _Bool bool;

#define true 1
#define false 0

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
#define READ_ONCE(x) (*(volatile typeof(x) *)&(x))

// A map is described to the loader by the types of a struct's members.
#define MAP_NUMBER(name, value) int (*name)[value]
#define MAP_TYPE(name, type) typeof(type) *name

enum { BPF_MAP_TYPE_HASH = 1, BPF_MAP_TYPE_RINGBUF = 27 };

// A helper's address is its number in the kernel's enum bpf_func_id.
static void *(*const bpf_map_lookup_elem)(void *map, const void *key) = (void *)1;
static u64 (*const bpf_ktime_get_ns)(void) = (void *)5;
static long (*const bpf_probe_read_kernel)(void *to, u32 size, const void *from) = (void *)113;
static long (*const bpf_probe_read_kernel_str)(void *to, u32 size, const void *from) = (void *)115;
static long (*const bpf_ringbuf_output)(void *ring, void *data, u64 size, u64 flags) = (void *)130;

// KERNEL_HAS is a constant that the loader fills in: whether the running kernel defines the type.
#define KERNEL_HAS(type) __builtin_preserve_type_info(*(type *)0, 0)
