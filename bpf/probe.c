// SPDX-License-Identifier: MIT
//
// These programs stay silent until something happens that the agent should look at, and then put one record
// in a ring. Their one act is to suspend a worker at a size that the agent has set. internal/probe is the other end.

#include "ceilings.h"
#include "jobs.h"
#include "ring.h"
#include "workers.h"

// The helpers that read kernel memory are offered to GPL-compatible programs only.
char program_license[] SEC("license") = "Dual MIT/GPL";

#define SECOND 1000000000ULL

struct band {
	// Set by the agent. Sizes are in pages, and each band has a new serial.
	u32 low, high, serial;
	// The band is spent when this equals serial. A flag would not do: the kernel reuses a replaced entry at
	// once, so a late write could silence a new band, even another process's.
	u32 reported;
	// When each of these signals was last reported.
	u32 quieted_second, told_to_stop_second;
};

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_HASH);
	// Preallocated, since Linux 5.10 prints a kernel warning for any other hash map in a tracing program.
	MAP_NUMBER(max_entries, 8192);
	MAP_TYPE(key, u32); // pid
	MAP_TYPE(value, struct band);
} bands SEC(".maps");

INLINE struct band *band_of(u32 pid)
{
	if (!may_be_watched(pid))
		return 0;
	return bpf_map_lookup_elem(&bands, &pid);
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

	// During fork the half-built child still has its parent's pid, and during exec the new mm is not yet
	// the task's. Neither is the watched process's size.
	if (owner->mm != mm)
		return 0;
	struct size size = pages_of(mm);
	count_growth(pid, size.private);

	u32 serial = READ_ONCE(band->serial);
	if (band->reported == serial || (size.resident >= band->low && size.resident <= band->high))
		return 0;
	// The level is tested, not the edge, so the next fault makes up for a dropped record.
	if (report(KIND_CROSSED, pid, size.resident))
		band->reported = serial;
	return 0;
}

// Anyone may name a thread, so these reports are rationed: once a second for a process, and RENAME_BUDGET times in
// mute_ns for the host. Past that, one KIND_MUTED tells the agent to look for itself afterwards.
// CPUs may race on these variables, which costs at worst a report too many.
#define RENAME_BUDGET 64

const volatile u64 mute_ns;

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
		report(KIND_APPEARED, pid, pages_of(mm).resident);
	else if (report(KIND_MUTED, 0, 0))
		muted_until = now + mute_ns;
	return 0;
}

// The agent attaches the next two only while it has a rule for a kind that is known by its command line.
#define START_BUDGET 64

static u64 starts_until;
static u32 starts_seen;

INLINE void report_start(struct task_struct *task)
{
	u64 now = bpf_ktime_get_ns();

	if (!task->mm || task->pid != task->tgid)
		return;
	if (now >= starts_until) {
		starts_until = now + mute_ns;
		starts_seen = 0;
	}
	u32 seen = starts_seen++;
	if (seen < START_BUDGET)
		report(KIND_STARTED, task->tgid, 0);
	else if (seen == START_BUDGET)
		report(KIND_MANY_STARTED, 0, 0);
}

// A master's workers are forks. Those of a worker only do its jobs.
SEC("tp_btf/sched_process_fork")
int on_process_fork(u64 *args)
{
	u32 parent = ((struct task_struct *)args[0])->tgid;

	if (parent != agent_pid && !band_of(parent))
		report_start((struct task_struct *)args[1]);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int on_process_exec(u64 *args)
{
	report_start((struct task_struct *)args[0]);
	return 0;
}

// The OOM killer signals its victim right before it marks it, on the same CPU. Older kernels pass on_mark_victim no task.
struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct victim);
} last_killed SEC(".maps");

INLINE void note_kill(struct task_struct *task, struct mm_struct *mm)
{
	struct victim *victim = bpf_map_lookup_elem(&last_killed, &(u32){ 0 });

	if (!victim)
		return;
	victim->record = (struct record){ bpf_ktime_get_ns(), pages_of(mm).resident, task->tgid, KIND_OOM_KILLED };
	victim->ceiling = nearest_ceiling(task);
	victim->thread = task->pid;
	bpf_probe_read_kernel(victim->name, sizeof(victim->name), &task->comm);
}

// The worker's own user may send a signal in a loop.
INLINE void report_once_a_second(u32 *last_second, enum kind kind, u32 pid, struct mm_struct *mm)
{
	u32 second = bpf_ktime_get_ns() / SECOND;

	if (*last_second != second && report(kind, pid, pages_of(mm).resident))
		*last_second = second;
}

SEC("tp_btf/signal_generate")
int on_signal_generate(u64 *args)
{
	s32 signal = args[0], result = args[4];
	struct task_struct *task = (struct task_struct *)args[2];
	struct mm_struct *mm = task->mm;

	if (!mm)
		return 0;
	if (signal == SIGKILL && args[1] == SEND_SIG_PRIV) {
		note_kill(task, mm);
		return 0;
	}
	u32 pid = task->tgid;
	struct band *band = band_of(pid);
	if (!band)
		return 0;
	if (signal == SIGCONT)
		note_continued(pid);
	else if (signal == SIGTSTP && result != TRACE_SIGNAL_IGNORED)
		report_once_a_second(&band->quieted_second, KIND_QUIETED, pid, mm);
	else if (signal == SIGTERM && result != TRACE_SIGNAL_IGNORED)
		report_once_a_second(&band->told_to_stop_second, KIND_TOLD_TO_STOP, pid, mm);
	return 0;
}

// Untyped, because the argument is a thread's id up to Linux 6.8 and a task afterwards.
SEC("raw_tp/mark_victim")
int on_mark_victim(u64 *args)
{
	u64 marked = args[0];
	u32 thread = marked > PID_MAX_LIMIT ? KERNEL_READ(((struct task_struct *)marked)->pid) : marked;
	struct victim *victim = bpf_map_lookup_elem(&last_killed, &(u32){ 0 });

	// A dying thread that needs memory is marked as well, whatever it is dying of.
	if (victim && victim->thread == thread && put(victim, sizeof(*victim)))
		victim->thread = 0;
	return 0;
}
