// SPDX-License-Identifier: MIT
//
// Which processes are watched, and how large a process is.
#pragma once

#include "kernel.h"

// How many watched pids have each remainder. Nearly every page fault on the host ends at a zero here and
// never pays for the hash. At most PID_MAX_LIMIT / WATCHED_SLOTS = 128 pids share a slot, so a byte is enough.
#define WATCHED_SLOTS 32768
u8 watched[WATCHED_SLOTS];

INLINE bool may_be_watched(u32 pid)
{
	return watched[pid % WATCHED_SLOTS];
}

// The processes that have lately named a thread as a worker does. One takes its first job before the agent watches it.
#define RECENT_SLOTS 128

static struct {
	u64 at;
	u32 pid;
} recent[RECENT_SLOTS];

INLINE bool has_just_appeared(u32 pid)
{
	return recent[pid % RECENT_SLOTS].pid == pid;
}

struct size {
	u64 resident;
	// What the kernel cannot drop, and charges to this process: its anonymous memory, in RAM or in swap.
	u64 private;
};

// A counter lags behind its per-CPU or per-thread parts, so it can be negative.
INLINE u64 at_least_zero(s64 count)
{
	return count > 0 ? count : 0;
}

// On a kernel with neither layout the relocation fails and nothing loads, rather than every size being 0.
INLINE struct size pages_of(struct mm_struct *mm)
{
	s64 count[NR_MM_COUNTERS];

	if (KERNEL_HAS(struct mm_rss_stat)) {
		// The verifier of 6.1 refuses a direct load from an atomic_long_t.
		bpf_probe_read_kernel(count, sizeof(count), &((struct mm_struct___atomic *)mm)->rss_stat);
	} else {
		count[MM_FILEPAGES] = mm->rss_stat[MM_FILEPAGES].count;
		count[MM_ANONPAGES] = mm->rss_stat[MM_ANONPAGES].count;
		count[MM_SWAPENTS] = mm->rss_stat[MM_SWAPENTS].count;
		count[MM_SHMEMPAGES] = mm->rss_stat[MM_SHMEMPAGES].count;
	}
	u64 anonymous = at_least_zero(count[MM_ANONPAGES]);
	return (struct size){
		.resident = anonymous + at_least_zero(count[MM_FILEPAGES]) + at_least_zero(count[MM_SHMEMPAGES]),
		.private = anonymous + at_least_zero(count[MM_SWAPENTS]),
	};
}
