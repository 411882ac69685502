// Package blame names the job class that keeps a worker's memory.
//
// Whoever first touches a page is often not who keeps it, because allocators
// hand freed memory to the next caller. So a session asks who wrote it last: it
// watches a sample of the worker's words, notes when each one changed for the
// last time, and fits those moments to the jobs that were running.
// docs/cause.md has the method and its limits.
package blame
