// SPDX-License-Identifier: MIT
//
// The ring through which the probe reports to the agent.
#pragma once

#include "kernel.h"

enum kind {
	KIND_CROSSED = 1,
	KIND_APPEARED,
	KIND_QUIETED,
	KIND_OOM_KILLED,
	KIND_MUTED, // no KIND_APPEARED will come for mute_ns
	KIND_ALLOCATED,
	KIND_SUSPENDED,
	KIND_TOLD_TO_STOP,
	KIND_STARTED,
	KIND_MANY_STARTED, // no KIND_STARTED will come for mute_ns
};

struct record {
	u64 at; // CLOCK_MONOTONIC
	u64 pages;
	u32 id; // a pid or, for KIND_ALLOCATED, the slot of a ceiling
	enum kind kind;
};

// KIND_OOM_KILLED has this longer record.
struct victim {
	struct record record;
	u32 ceiling; // the slot of its own cgroup, or of the nearest one above that has a slot
	u32 thread;
	u8 name[TASK_COMM_LEN];
};

// Puts the records' types in the object, for bpf2go.
const struct victim *victim_type __attribute__((unused));

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_RINGBUF);
	MAP_NUMBER(max_entries, 64 * 1024); // 2,048 records, and one page on the arm64 kernels with the largest
} ring SEC(".maps");

// Records for which the ring had no room.
u64 dropped;

INLINE bool put(void *record, u64 size)
{
	if (bpf_ringbuf_output(&ring, record, size, 0) == 0)
		return true;
	__sync_fetch_and_add(&dropped, 1);
	return false;
}

INLINE bool report(enum kind kind, u32 id, u64 pages)
{
	struct record record = { .at = bpf_ktime_get_ns(), .pages = pages, .id = id, .kind = kind };

	return put(&record, sizeof(record));
}
