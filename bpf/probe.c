// SPDX-License-Identifier: MIT
//
// These programs decide nothing: they stay silent until something happens that the
// agent should look at, and then put one record in a ring. internal/probe is the other end.

#include "kernel.h"

// The helpers that read kernel memory are offered to GPL-compatible programs only.
char program_license[] SEC("license") = "Dual MIT/GPL";

#define SECOND 1000000000ULL

enum kind {
	KIND_CROSSED = 1,
	KIND_APPEARED,
	KIND_QUIETED,
	KIND_OOM_KILLED,
	KIND_MUTED, // no KIND_APPEARED will come for mute_ns
};

struct record {
	u64 at; // CLOCK_MONOTONIC
	u64 pages;
	u32 pid;
	enum kind kind;
};

// Puts the record's type in the object, for bpf2go.
const struct record *record_type __attribute__((unused));

struct band {
	// Set by the agent. Sizes are in pages, and each band has a new serial.
	u32 low, high, serial;
	// The band is spent when this equals serial. A flag would not do: the kernel reuses a replaced entry at
	// once, so a late write could silence a new band, even another process's.
	u32 reported;
	u32 killed_pages; // the size when SIGKILL was sent
	u32 quieted_second;
};

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_HASH);
	// Preallocated, since Linux 5.10 prints a kernel warning for any other hash map in a tracing program.
	MAP_NUMBER(max_entries, 8192);
	MAP_TYPE(key, u32); // pid
	MAP_TYPE(value, struct band);
} bands SEC(".maps");

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_RINGBUF);
	MAP_NUMBER(max_entries, 64 * 1024); // 2,048 records, and one page on the arm64 kernels with the largest
} ring SEC(".maps");

// How many watched pids have each remainder. Nearly every page fault on the host ends at a zero here and
// never pays for the hash. At most PID_MAX_LIMIT / WATCHED_SLOTS = 128 pids share a slot, so a byte is enough.
#define WATCHED_SLOTS 32768
u8 watched[WATCHED_SLOTS];

// Records for which the ring had no room.
u64 dropped;

INLINE struct band *band_of(u32 pid)
{
	if (!watched[pid % WATCHED_SLOTS])
		return 0;
	return bpf_map_lookup_elem(&bands, &pid);
}

INLINE bool report(enum kind kind, u32 pid, u64 pages)
{
	struct record record = { .at = bpf_ktime_get_ns(), .pages = pages, .pid = pid, .kind = kind };

	if (bpf_ringbuf_output(&ring, &record, sizeof(record), 0) == 0)
		return true;
	__sync_fetch_and_add(&dropped, 1);
	return false;
}

// A counter lags behind its per-CPU or per-thread parts, so it can be negative.
INLINE u64 at_least_zero(s64 count)
{
	return count > 0 ? count : 0;
}

// On a kernel with neither layout the relocation fails and nothing loads, rather than every size being 0.
INLINE u64 resident_pages(struct mm_struct *mm)
{
	s64 count[NR_MM_COUNTERS];

	if (!KERNEL_HAS(struct mm_rss_stat))
		return at_least_zero(mm->rss_stat[MM_FILEPAGES].count) +
		       at_least_zero(mm->rss_stat[MM_ANONPAGES].count) +
		       at_least_zero(mm->rss_stat[MM_SHMEMPAGES].count);

	// The verifier of 6.1 refuses a direct load from an atomic_long_t.
	bpf_probe_read_kernel(count, sizeof(count), &((struct mm_struct___atomic *)mm)->rss_stat);
	return at_least_zero(count[MM_FILEPAGES]) + at_least_zero(count[MM_ANONPAGES]) +
	       at_least_zero(count[MM_SHMEMPAGES]);
}

// Runs on every change of RSS on the host. The classic tracepoint of this name would first sum the counter
// over all CPUs under a lock; the BTF one does not.
SEC("tp_btf/rss_stat")
int on_rss_stat(u64 *args)
{
	struct mm_struct *mm = (struct mm_struct *)args[0];

	// The running task is often someone else: reclaim, khugepaged, a debugger.
	struct task_struct *owner = mm->owner;
	if (!owner)
		return 0;
	u32 pid = owner->tgid;
	struct band *band = band_of(pid);
	if (!band)
		return 0;

	u32 serial = READ_ONCE(band->serial);
	if (band->reported == serial)
		return 0;
	u64 pages = resident_pages(mm);
	if (pages >= band->low && pages <= band->high)
		return 0;
	// During fork the half-built child still has its parent's pid, and during exec the new mm is not yet
	// the task's. Neither is the watched process's size.
	if (owner->mm != mm)
		return 0;

	// The level is tested, not the edge, so the next fault makes up for a dropped record.
	if (report(KIND_CROSSED, pid, pages))
		band->reported = serial;
	return 0;
}

// Anyone may name a thread, so these reports are rationed: once a second for a process, and RENAME_BUDGET times in
// mute_ns for the host. Past that, one KIND_MUTED tells the agent to look for itself afterwards.
// CPUs may race on these variables, which costs at worst a report too many.
#define RENAME_BUDGET 64
#define RECENT_SLOTS 128

const volatile u64 mute_ns;

static struct {
	u64 at;
	u32 pid;
} recent[RECENT_SLOTS];
static u64 budget_until, muted_until;
static u32 budget_used;

// The agent fills this in from its kinds. A name matches an entry if it has the entry's bytes under the mask.
#define THREAD_NAMES 32

const volatile struct {
	u64 bytes[2], mask[2];
} thread_names[THREAD_NAMES];
const volatile u32 thread_name_count;

INLINE bool is_worker_thread(const u64 *name)
{
	for (u32 i = 0; i < THREAD_NAMES && i < thread_name_count; i++) {
		if ((name[0] & thread_names[i].mask[0]) == thread_names[i].bytes[0] &&
		    (name[1] & thread_names[i].mask[1]) == thread_names[i].bytes[1])
			return true;
	}
	return false;
}

SEC("tp_btf/task_rename")
int on_task_rename(u64 *args)
{
	struct task_struct *task = (struct task_struct *)args[0];
	u64 name[TASK_COMM_LEN / sizeof(u64)] = {};

	bpf_probe_read_kernel_str(name, sizeof(name), (const char *)args[1]);
	if (!is_worker_thread(name))
		return 0;
	u32 pid = task->tgid;
	struct mm_struct *mm = task->mm;
	if (!mm || band_of(pid))
		return 0;

	u64 now = bpf_ktime_get_ns();
	typeof(&recent[0]) last = &recent[pid % RECENT_SLOTS];
	if (now < muted_until || (last->pid == pid && now < last->at + SECOND))
		return 0;
	last->pid = pid;
	last->at = now;

	if (now >= budget_until) {
		budget_until = now + mute_ns;
		budget_used = 0;
	}
	if (budget_used++ < RENAME_BUDGET)
		report(KIND_APPEARED, pid, resident_pages(mm));
	else if (report(KIND_MUTED, 0, 0))
		muted_until = now + mute_ns;
	return 0;
}

SEC("tp_btf/signal_generate")
int on_signal_generate(u64 *args)
{
	s32 signal = args[0], result = args[4];
	struct task_struct *task = (struct task_struct *)args[2];

	if (signal != SIGTSTP && signal != SIGKILL)
		return 0;
	u32 pid = task->tgid;
	struct band *band = band_of(pid);
	struct mm_struct *mm = task->mm;
	if (!band || !mm)
		return 0;
	u64 pages = resident_pages(mm);

	// The OOM killer signals its victim before it marks it, and older kernels pass on_mark_victim no task.
	if (signal == SIGKILL) {
		band->killed_pages = pages;
		return 0;
	}

	// The worker's own user may send TSTP in a loop.
	u32 second = bpf_ktime_get_ns() / SECOND;
	if (result != TRACE_SIGNAL_IGNORED && band->quieted_second != second && report(KIND_QUIETED, pid, pages))
		band->quieted_second = second;
	return 0;
}

// Untyped, because the argument is a pid up to Linux 6.8 and a task afterwards.
SEC("raw_tp/mark_victim")
int on_mark_victim(u64 *args)
{
	u64 victim = args[0];
	u32 pid = victim;

	if (victim > PID_MAX_LIMIT)
		bpf_probe_read_kernel(&pid, sizeof(pid), &((struct task_struct *)victim)->tgid);
	struct band *band = band_of(pid);
	// A dying thread that needs memory is marked as well, whatever it is dying of.
	if (band && band->killed_pages && report(KIND_OOM_KILLED, pid, band->killed_pages))
		band->killed_pages = 0;
	return 0;
}
