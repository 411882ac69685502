// SPDX-License-Identifier: MIT
//
// The kernel fields that the probe reads. The loader finds their real offsets in the running kernel's BTF
// (CO-RE), and ignores what follows "___" in a name, which lets one struct have two shapes.
#pragma once

#include "bpf.h"

// The same on amd64 and arm64.
enum { SIGKILL = 9, SIGTSTP = 20 };
enum { TRACE_SIGNAL_IGNORED = 1 };
enum { TASK_COMM_LEN = 16, PID_MAX_LIMIT = 1 << 22 };
enum { MM_FILEPAGES, MM_ANONPAGES, MM_SWAPENTS, MM_SHMEMPAGES, NR_MM_COUNTERS };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct task_struct {
	struct mm_struct *mm;
	s32 tgid;
};

struct percpu_counter {
	s64 count;
};

struct mm_struct {
	struct task_struct *owner;
	struct percpu_counter rss_stat[NR_MM_COUNTERS]; // from Linux 6.2
};

// Up to Linux 6.1 the counters are an array of atomic_long_t that fills this struct.
struct mm_rss_stat {
	char opaque;
};

struct mm_struct___atomic {
	struct mm_rss_stat rss_stat;
};

#pragma clang attribute pop
