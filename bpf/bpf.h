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
// OPAQUE makes the compiler forget what it knows of a value, so that a check of it stays where the verifier needs it.
#define OPAQUE(x) asm volatile("" : "+r"(x))

// A map is described to the loader by the types of a struct's members.
#define MAP_NUMBER(name, value) int (*name)[value]
#define MAP_TYPE(name, type) typeof(type) *name

enum { BPF_MAP_TYPE_HASH = 1, BPF_MAP_TYPE_PERCPU_ARRAY = 6, BPF_MAP_TYPE_LRU_HASH = 9, BPF_MAP_TYPE_RINGBUF = 27 };

// A helper's address is its number in the kernel's enum bpf_func_id.
static void *(*const bpf_map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const bpf_map_update_elem)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static u64 (*const bpf_ktime_get_ns)(void) = (void *)5;
static u64 (*const bpf_get_current_pid_tgid)(void) = (void *)14;
static u64 (*const bpf_get_current_task)(void) = (void *)35;
static long (*const bpf_send_signal)(u32 signal) = (void *)109;
static long (*const bpf_probe_read_user)(void *to, u32 size, const void *from) = (void *)112;
static long (*const bpf_probe_read_kernel)(void *to, u32 size, const void *from) = (void *)113;
static long (*const bpf_probe_read_kernel_str)(void *to, u32 size, const void *from) = (void *)115;
static long (*const bpf_ringbuf_output)(void *ring, void *data, u64 size, u64 flags) = (void *)130;
static void *(*const bpf_ringbuf_reserve)(void *ring, u64 size, u64 flags) = (void *)131;
static void (*const bpf_ringbuf_submit)(void *data, u64 flags) = (void *)132;

// KERNEL_READ reads a field through a pointer whose type the verifier does not know. It gives 0 if that fails.
#define KERNEL_READ(field) ({ typeof(field) value; bpf_probe_read_kernel(&value, sizeof(value), &(field)); value; })

// KERNEL_HAS is a constant that the loader fills in: whether the running kernel defines the type.
#define KERNEL_HAS(type) __builtin_preserve_type_info(*(type *)0, 0)
