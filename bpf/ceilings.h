// SPDX-License-Identifier: MIT
//
// Counting what is taken under each memory ceiling, and suspending the worker that takes the last of it.
#pragma once

#include "jobs.h"
#include "ring.h"

// The counts only ever add up. The agent reads one, then reads the true room, and sets a mark from the two.
struct ceiling {
	// Pages that anyone in the cgroup has allocated, for whatever use. Those that are freed are not taken off.
	u64 allocated, wake_at;
	u64 reported; // the wake_at that has been reported
	// Pages by which its workers have grown, less those that they have given back.
	s64 grown, suspend_at;
};

#define CEILING_SLOTS 4096
#define HOST_SLOT 0
struct ceiling ceilings[CEILING_SLOTS];

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_HASH);
	MAP_NUMBER(max_entries, CEILING_SLOTS);
	MAP_TYPE(key, u64); // the id of a cgroup
	MAP_TYPE(value, u32); // its slot
} ceiling_slots SEC(".maps");

// A worker whose growth counts against a ceiling.
struct member {
	// Set by the agent.
	u32 ceiling, may_suspend;
	u32 suspend_at_pages; // if set, its own size takes the place of the ceiling's mark
	u32 suspended;
	u32 counted_pages; // its size at the last count, or 0 before the first
};

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_HASH);
	MAP_NUMBER(max_entries, 8192);
	MAP_TYPE(key, u32); // pid
	MAP_TYPE(value, struct member);
} members SEC(".maps");

// Nobody would continue a worker that is suspended after the agent has begun to exit.
const volatile u32 agent_pid;
static bool agent_is_gone;

SEC("tp_btf/sched_process_exit")
int on_process_exit(u64 *args)
{
	if ((u32)bpf_get_current_pid_tgid() == agent_pid)
		agent_is_gone = true;
	return 0;
}

// Kubernetes puts a container five levels deep, and rootless Podman seven.
#define CGROUP_DEPTH 10

INLINE struct cgroup *cgroup_of(struct task_struct *task)
{
	struct css_set *set = KERNEL_READ(task->cgroups);

	return KERNEL_READ(set->dfl_cgrp);
}

INLINE struct cgroup *parent_of(struct cgroup *cgroup)
{
	return (struct cgroup *)KERNEL_READ(cgroup->self.parent);
}

INLINE u32 *slot_of(struct cgroup *cgroup)
{
	struct kernfs_node *node = KERNEL_READ(cgroup->kn);
	u64 id = KERNEL_READ(node->id);

	return bpf_map_lookup_elem(&ceiling_slots, &id);
}

INLINE u32 nearest_ceiling(struct task_struct *task)
{
	struct cgroup *cgroup = cgroup_of(task);

	for (int level = 0; level < CGROUP_DEPTH && cgroup; level++, cgroup = parent_of(cgroup)) {
		u32 *slot = slot_of(cgroup);
		if (slot)
			return *slot;
	}
	return HOST_SLOT;
}

INLINE void count_allocation(u32 slot, u64 pages)
{
	struct ceiling *ceiling = &ceilings[slot % CEILING_SLOTS];

	__sync_fetch_and_add(&ceiling->allocated, pages);
	u64 wake_at = READ_ONCE(ceiling->wake_at);
	if (ceiling->allocated >= wake_at && ceiling->reported != wake_at && report(KIND_ALLOCATED, slot, 0))
		ceiling->reported = wake_at;
}

// Each CPU lets this many pages add up, and counts them all for whoever allocates the last. That is right on average.
#define ALLOCATION_BATCH 64

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, u64);
} uncounted SEC(".maps");

// Runs on every allocation on the host. Unlike RSS, this also covers subprocesses, tmpfs, copy-on-write and the kernel's own memory.
SEC("tp_btf/mm_page_alloc")
int on_page_alloc(u64 *args)
{
	u64 *batch = bpf_map_lookup_elem(&uncounted, &(u32){ 0 });
	u32 order = args[1];

	if (!batch || (*batch += 1ULL << (order % 64)) < ALLOCATION_BATCH)
		return 0;
	u64 pages = *batch;
	*batch = 0;

	count_allocation(HOST_SLOT, pages);
	struct cgroup *cgroup = cgroup_of((struct task_struct *)bpf_get_current_task());
	for (int level = 0; level < CGROUP_DEPTH && cgroup; level++, cgroup = parent_of(cgroup)) {
		u32 *slot = slot_of(cgroup);
		if (slot)
			count_allocation(*slot, pages);
	}
	return 0;
}

// A worker can take gigabytes a second, so the agent's own STOP could come too late.
INLINE void suspend_current(struct member *member, u32 pid)
{
	// The record's place is taken first: a worker is suspended only if the agent will hear of it.
	struct record *record = bpf_ringbuf_reserve(&ring, sizeof(*record), 0);

	if (!record)
		return;
	member->suspended = true;
	if (bpf_send_signal(SIGSTOP) != 0)
		member->suspended = false;
	*record = (struct record){ .at = bpf_ktime_get_ns(), .id = pid, .kind = KIND_SUSPENDED };
	bpf_ringbuf_submit(record, 0);
}

// A smaller change of a worker's size waits for the next.
#define GROWTH_BATCH 16

INLINE void count_growth(u32 pid, u32 pages)
{
	struct member *member = bpf_map_lookup_elem(&members, &pid);

	if (!member)
		return;
	s64 before = member->counted_pages, growth = pages - before;
	if (growth > -GROWTH_BATCH && growth < GROWTH_BATCH)
		return;
	member->counted_pages = pages;
	if (before == 0)
		return;
	struct ceiling *ceiling = &ceilings[member->ceiling % CEILING_SLOTS];
	__sync_fetch_and_add(&ceiling->grown, growth);

	u64 current = bpf_get_current_pid_tgid();
	if (current >> 32 != pid)
		return;
	count_for_job(current, growth, before);
	bool at_mark = member->suspend_at_pages ? pages >= member->suspend_at_pages : ceiling->grown >= ceiling->suspend_at;
	if (growth > 0 && at_mark && member->may_suspend && !member->suspended && !agent_is_gone)
		suspend_current(member, pid);
}

INLINE void note_continued(u32 pid)
{
	struct member *member = bpf_map_lookup_elem(&members, &pid);

	if (member)
		member->suspended = false;
}
