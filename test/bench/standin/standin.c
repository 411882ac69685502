// A stand-in for a Sidekiq worker, small enough to run a thousand of. It shows Sidekiq's title and job
// thread, goes quiet on TSTP and exits on TERM. Its arguments say what it does meanwhile:
//
//   idle          nothing
//   busy          touches and frees 1 MiB ten times a second
//   leak MIB      on each USR1, touches MIB as fast as it can, or until TSTP; starts afresh on USR2
//   stubborn MIB  the same, but it ignores TERM, and so stays to be measured
//   hover MIB     grows to an RSS of MIB, then swings 512 KiB to either side of it, until USR1 keeps it above;
//                 prints the number of swings on USR2
//   faults        on each USR1, prints the time of one page fault in picoseconds
//   spawn         starts /bin/true a thousand times a second; prints how many it has started on USR2
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define MIB (1L << 20)
#define TITLE "sidekiq 7.3.2 app [0 of 1 busy]"
#define QUIET " stopping"

static volatile sig_atomic_t quiet, usr1, usr2;
static char *title;
static sem_t job_thread_may_end;
static long page;

static void on_signal(int signal)
{
	if (signal == SIGTERM)
		_exit(0);
	if (signal == SIGUSR1)
		usr1 = 1;
	if (signal == SIGUSR2)
		usr2 = 1;
	if (signal == SIGTSTP) {
		quiet = 1;
		strcpy(title + strlen(TITLE), QUIET);
		sem_post(&job_thread_may_end);
	}
}

static void end_quiet(void)
{
	quiet = 0;
	memset(title + strlen(TITLE), 0, strlen(QUIET));
}

static void *job_thread(void *unused)
{
	pthread_setname_np(pthread_self(), "sidekiq.default");
	while (sem_wait(&job_thread_may_end) != 0)
		;

	// The agent reads a worker's log up to this line to learn its running jobs.
	struct timespec now;
	struct tm date;
	char second[32];
	clock_gettime(CLOCK_REALTIME, &now);
	strftime(second, sizeof(second), "%FT%T", gmtime_r(&now.tv_sec, &date));
	dprintf(STDOUT_FILENO, "%s.%03ldZ pid=%d tid=1 INFO: Received TSTP, no longer accepting new work\n",
		second, now.tv_nsec / 1000000, getpid());
	return unused;
}

// await returns once the flag is set, and clears it.
static void await(volatile sig_atomic_t *flag)
{
	sigset_t all, before;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	while (!*flag)
		sigsuspend(&before);
	*flag = 0;
	sigprocmask(SIG_SETMASK, &before, NULL);
}

static char *reserve(long size)
{
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory == MAP_FAILED) {
		perror("mmap");
		exit(1);
	}
	madvise(memory, size, MADV_NOHUGEPAGE);
	return memory;
}

static void touch(volatile char *memory, long size)
{
	for (long at = 0; at < size && !quiet; at += page)
		memory[at] = 1;
}

static long nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

static long resident(void)
{
	long pages = 0;
	FILE *statm = fopen("/proc/self/statm", "r");

	if (!statm || fscanf(statm, "%*d %ld", &pages) != 1) {
		perror("statm");
		exit(1);
	}
	fclose(statm);
	return pages * page;
}

static void busy(void)
{
	for (char *memory = reserve(MIB);; usleep(100000)) {
		touch(memory, MIB);
		madvise(memory, MIB, MADV_DONTNEED);
	}
}

static void leak(long size)
{
	for (char *memory = reserve(size);; end_quiet()) {
		await(&usr1);
		touch(memory, size);
		await(&usr2);
		madvise(memory, size, MADV_DONTNEED);
	}
}

static void print_if_asked(long count)
{
	if (usr2) {
		usr2 = 0;
		dprintf(STDOUT_FILENO, "%ld\n", count);
	}
}

static void hover(long limit)
{
	const long swing = MIB;
	char *memory = reserve(swing);
	long base = limit - swing / 2 - resident();

	touch(reserve(base), base);
	for (long swings = 1; !quiet; swings++) {
		touch(memory, swing);
		if (usr1)
			return;
		madvise(memory, swing, MADV_DONTNEED);
		print_if_asked(swings);
	}
}

// The fastest of many short passes is the one that nothing else on the machine disturbed.
static void faults(void)
{
	const long size = 2 * MIB;

	for (char *memory = reserve(size);;) {
		long best = __LONG_MAX__;

		await(&usr1);
		for (int pass = 0; pass < 50; pass++) {
			long began = nanoseconds();
			touch(memory, size);
			long took = nanoseconds() - began;
			best = took < best ? took : best;
			madvise(memory, size, MADV_DONTNEED);
		}
		dprintf(STDOUT_FILENO, "%ld\n", best * 1000 / (size / page));
	}
}

static void spawn(void)
{
	signal(SIGCHLD, SIG_IGN);
	for (long started = 0, began = nanoseconds();; usleep(1000)) {
		for (; started < (nanoseconds() - began) / 1000000 && !usr2; started++)
			posix_spawn(NULL, "/bin/true", NULL, NULL, (char *[]){ "true", NULL }, NULL);
		print_if_asked(started);
	}
}

static void become_worker(void)
{
	static const int handled[] = { SIGTSTP, SIGTERM, SIGUSR1, SIGUSR2 };
	sigset_t all, before;
	pthread_t thread;

	end_quiet();
	sem_init(&job_thread_may_end, 0, 0);
	for (unsigned i = 0; i < sizeof(handled) / sizeof(*handled); i++)
		signal(handled[i], on_signal);

	// Signals must interrupt the main thread, which does the growing.
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	pthread_create(&thread, NULL, job_thread, NULL);
	sigprocmask(SIG_SETMASK, &before, NULL);
}

int main(int argc, char **argv)
{
	const char *mode = getenv("STANDIN_MODE");

	// The title needs room, which a second exec provides.
	if (!mode) {
		setenv("STANDIN_MODE", argc > 1 ? argv[1] : "idle", 1);
		setenv("STANDIN_MIB", argc > 2 ? argv[2] : "0", 1);
		execl(argv[0], TITLE QUIET, NULL);
		perror("exec");
		return 1;
	}
	long size = atol(getenv("STANDIN_MIB")) * MIB;
	page = sysconf(_SC_PAGESIZE);
	title = argv[0];
	// The stopwatch reads the file pages once, before a leak, so none may be mapped or reclaimed later.
	if (mlockall(MCL_CURRENT) != 0) {
		perror("mlockall");
		return 1;
	}
	become_worker();

	if (strcmp(mode, "busy") == 0)
		busy();
	if (strcmp(mode, "stubborn") == 0)
		signal(SIGTERM, SIG_IGN);
	if (strcmp(mode, "leak") == 0 || strcmp(mode, "stubborn") == 0)
		leak(size);
	if (strcmp(mode, "hover") == 0)
		hover(size);
	if (strcmp(mode, "faults") == 0)
		faults();
	if (strcmp(mode, "spawn") == 0)
		spawn();
	for (;;)
		pause();
}
