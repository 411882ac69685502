// SPDX-License-Identifier: MIT
//
// Which job takes the memory. A thread logs the start of its job itself, so that line ties the job to the thread,
// and so to the thread's page faults. Nothing here is reported: the agent looks when a worker has run out of memory.
#pragma once

#include "workers.h"

// A line that starts or ends a job has some 120 bytes as text, and 200 as JSON. A longer one is passed over.
#define LINE_SIZE 384

struct job_thread {
	u64 started_at; // CLOCK_MONOTONIC
	s64 grown_pages; // since then
	u64 worker_pages; // when it first took memory, or 0
	u32 pid;
	u32 length; // of the line, or 0 once the job has ended
	u8 line[LINE_SIZE + sizeof(u64)]; // with room to read a word at its last byte
};

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_LRU_HASH);
	MAP_NUMBER(max_entries, 2048);
	MAP_TYPE(key, u32); // the thread's id
	MAP_TYPE(value, struct job_thread);
} job_threads SEC(".maps");

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct job_thread);
} job_thread_draft SEC(".maps");

INLINE void count_for_job(u32 tid, s64 pages, u64 worker_pages_before)
{
	struct job_thread *thread = bpf_map_lookup_elem(&job_threads, &tid);

	if (!thread)
		return;
	thread->grown_pages += pages;
	if (!thread->worker_pages)
		thread->worker_pages = worker_pages_before;
}

// WORD is the first 8 bytes of a text as a number.
#define BYTE(text, i) ((u64)(text)[i] << 8 * (i))
#define WORD(text) (BYTE(text, 0) | BYTE(text, 1) | BYTE(text, 2) | BYTE(text, 3) | BYTE(text, 4) | BYTE(text, 5) | BYTE(text, 6) | BYTE(text, 7))

enum stage { STAGE_OTHER, STAGE_STARTS, STAGE_ENDS };

INLINE enum stage stage_in_text(u64 last_word)
{
	if (last_word == WORD(": start\n"))
		return STAGE_STARTS;
	last_word >>= 8;
	return last_word == WORD(": done\n") || last_word == WORD(": fail\n") ? STAGE_ENDS : STAGE_OTHER;
}

// A job may write JSON of its own, so only Sidekiq's key "msg" and GitLab's "job_status" count.
INLINE enum stage stage_in_json(const u8 *line, u32 length)
{
	for (u32 i = sizeof(u64); i < LINE_SIZE && i + sizeof(u64) <= length; i++) {
		u64 key = *(const u64 *)&line[i - sizeof(u64)];
		if (key >> 24 != WORD("\"msg\"\0\0") && key != WORD("_status\""))
			continue;
		u64 value = *(const u64 *)&line[i];
		if (value == WORD(":\"start\""))
			return STAGE_STARTS;
		value = value << 8 >> 8;
		return value == WORD(":\"done\"") || value == WORD(":\"fail\"") ? STAGE_ENDS : STAGE_OTHER;
	}
	return STAGE_OTHER;
}

// Runs on every write on the host. The tracepoint of system calls would slow all the others down too.
SEC("fentry/vfs_write")
int on_write(u64 *args)
{
	u64 current = bpf_get_current_pid_tgid(), length = args[2], last_word = 0;
	u32 pid = current >> 32, tid = current;
	const u8 *text = (const u8 *)args[1];

	if (!(may_be_watched(pid) || has_just_appeared(pid)) || length < sizeof(last_word) || length > LINE_SIZE)
		return 0;
	bpf_probe_read_user(&last_word, sizeof(last_word), text + length - sizeof(last_word));
	enum stage stage = stage_in_text(last_word);
	bool is_json = last_word >> 48 == ('}' | '\n' << 8);
	if (stage == STAGE_OTHER && !is_json)
		return 0;
	struct job_thread *draft = bpf_map_lookup_elem(&job_thread_draft, &(u32){ 0 });
	OPAQUE(length);
	if (!draft || length > LINE_SIZE || bpf_probe_read_user(draft->line, length, text) != 0)
		return 0;
	if (is_json && (stage = stage_in_json(draft->line, length)) == STAGE_OTHER)
		return 0;

	draft->started_at = bpf_ktime_get_ns();
	draft->grown_pages = 0;
	draft->worker_pages = 0;
	draft->pid = pid;
	draft->length = stage == STAGE_STARTS ? length : 0;
	// In place where it can be, since an update moves the entry while the agent may be listing them.
	struct job_thread *thread = bpf_map_lookup_elem(&job_threads, &tid);
	if (thread)
		bpf_probe_read_kernel(thread, sizeof(*thread), draft);
	else
		bpf_map_update_elem(&job_threads, &tid, draft, 0);
	return 0;
}
