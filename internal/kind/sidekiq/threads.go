package sidekiq

import "strings"

// threadNames are those by which the probe knows a worker.
var threadNames = []string{
	"sidekiq.*",              // later Sidekiq 7, and 8
	"heartbeat", "scheduler", // Sidekiq 6 and 7.0
	"processor",       // Sidekiq 6
	"default/process", // Sidekiq 7.0
	"component.rb:*",  // with M:N threads, where Ruby names the line that starts one
}

// IsJobThread reports whether Sidekiq gives this name, as the kernel cuts it to 15 bytes, to a thread that runs jobs.
// A native thread that a job starts inherits the name, so one that is left does not prove that a job runs.
func IsJobThread(name string) bool {
	// 6 has "processor", 7.0 "CAPSULE/processor" and later versions "sidekiq.CAPSULE/processor".
	const processor = "processor"
	_, role, _ := strings.Cut(name, "/")
	if name == processor || role == processor {
		return true
	}
	const kernelNameLength = 15
	return len(name) == kernelNameLength && !isServiceThread(name) &&
		(strings.HasPrefix(name, "sidekiq.") || role != "" && strings.HasPrefix(processor, role))
}

// IsOwnThread reports whether the name is that of a job, heartbeat or scheduler thread.
func IsOwnThread(name string) bool {
	return isServiceThread(name) || IsJobThread(name)
}

func isServiceThread(name string) bool { return IsHeartbeatThread(name) || isSchedulerThread(name) }

func isSchedulerThread(name string) bool { return name == "scheduler" || name == "sidekiq.schedul" }

// IsHeartbeatThread reports whether the name is that of the thread that every Sidekiq has, and no fork of one.
func IsHeartbeatThread(name string) bool { return name == "heartbeat" || name == "sidekiq.heartbe" }
