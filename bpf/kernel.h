// SPDX-License-Identifier: MIT
//
// The kernel fields that the probe reads. The loader finds their real offsets in the running kernel's BTF
// (CO-RE), and ignores what follows "___" in a name, which lets one struct have two shapes.
#pragma once

#include "bpf.h"

// The same on amd64 and arm64.
enum { SIGKILL = 9, SIGTERM = 15, SIGCONT = 18, SIGSTOP = 19, SIGTSTP = 20 };
// The kernel passes this in place of a sender when it sends a signal itself.
enum { SEND_SIG_PRIV = 1 };
enum { TRACE_SIGNAL_IGNORED = 1 };
enum { TASK_COMM_LEN = 16, PID_MAX_LIMIT = 1 << 22 };
enum { MM_FILEPAGES, MM_ANONPAGES, MM_SWAPENTS, MM_SHMEMPAGES, NR_MM_COUNTERS };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct task_struct {
	struct mm_struct *mm;
	s32 pid, tgid;
	char comm[TASK_COMM_LEN];
	struct css_set *cgroups;
};

struct css_set {
	struct cgroup *dfl_cgrp;
};

struct cgroup_subsys_state {
	struct cgroup_subsys_state *parent;
};

// The kernel relies on "self" being the first member, so the parent of that is the parent cgroup.
struct cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
};

struct kernfs_node {
	u64 id;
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
