# memkiller's policy. Reference: man 5 memkiller-policy
#
# As shipped, all of this file is comments and the built-in rule applies: every
# Sidekiq on the host is restarted gracefully before it runs out of memory, or
# once its RSS has stayed over 2000000 KiB (1.9 GiB) for 15 minutes. Puma is
# guarded only against running out of memory.
#
# To use a setting, remove the "#" before it and before the key that it stands
# under. Then run:
#
#     memkiller check && systemctl reload memkiller
#
# Sizes take a unit (800MiB, 1.5GiB, or 80% of MemoryMax, else of RAM), and so
# do durations (90s, 15m, 1h30m, 2d).

# "journal", or "json" for one object a line.
#log_format: journal

# Serve Prometheus metrics on an address such as 127.0.0.1:9471.
#metrics_listen: off

# A command that gets events as JSON, such as ["/usr/local/bin/notify", "ops"].
#on_event: off

# The least severity that on_event is run for: info, warn or error. With warn it
# hears nothing of a restart that has cost no job.
#on_event_severity: info

# What every rule starts from, the built-in rule too. The values shown are the
# built-in ones. A key that is set here beats GitLab's variables.
#defaults:
#  # rss: the unit's largest worker. anon: the cgroup's anon + shmem + swap.
#  # current: its memory.current, which includes page cache.
#  measure: rss
#
#  # Restart after this long over the soft limit, or at once over the hard
#  # limit. 0 turns a limit off.
#  soft_limit: 2000000KiB
#  grace_time: 15m
#  hard_limit: 0
#
#  # Restart in time before the unit's MemoryMax or the host's memory runs out,
#  # and save the jobs if it does. off, or a share of that ceiling such as 85%.
#  oom_guard: auto
#
#  # Raise the unit's MemoryMax by a size such as 256MiB for a drain.
#  headroom: off
#
#  # auto requeues the jobs of a worker that ran out of memory, and puts those of
#  # a crash into the dead set. true requeues those too, and false does neither.
#  requeue: auto
#
#  # auto runs a copy of the unit during a restart, so that no job is cut short
#  # or waits, and gives shutdown_wait a default of 1h.
#  standby: off
#
#  # How often to measure where the kernel cannot report growth.
#  check_interval: 3s
#
#  # The time that jobs get from TSTP (take no new jobs) to TERM, and the time from TERM
#  # to KILL. auto is Sidekiq's own timeout + 2 s, and up to 30m more if it still holds jobs.
#  shutdown_wait: 30s
#  kill_after: auto
#
#  # legacy checks after each job, and a dip does not cancel its grace.
#  mode: daemon
#
#  # Log what would be done, and do nothing.
#  dry_run: false
#
#  # unit: systemd restarts the unit. signal: the worker's supervisor replaces
#  # it. auto chooses by what the unit holds.
#  restart: auto
#
#  # Give a worker in a shared unit a cgroup of its own. The built-in rule and
#  # a dry run move nothing.
#  place: true
#
#  # Where running jobs are read. auto finds them from the unit. Make this file
#  # mode 0600 if a URL holds a password.
#  redis_url: auto
#  log_file: auto
#
#  # Soft restarts at once under one rule on this host.
#  max_concurrent: 1
#
#  # The first rule below shows these three in use.
#  lease: off
#  protect: off
#  max_age: off

# The first rule that matches a unit applies. Once there are rules, the built-in
# rule is gone, and a unit that none of them matches is left alone. The rules of
# /etc/memkiller/policy.d/*.yaml come first, and leave the built-in rule in place.
#rules:
#  - name: mailers
#    units: ["sidekiq@mailers*.service"]
#    soft_limit: 800MiB
#    hard_limit: 1.5GiB
#    # One soft restart at a time across all hosts, through the worker's Redis.
#    lease: {name: mailers, slots: 1}
#    # This unit takes the work during a soft restart.
#    standby: sidekiq@spare.service
#    # A soft restart waits for these jobs.
#    protect: {classes: [NewsletterJob], max_delay: 1h}
#    # Restart at about this age, whatever the size.
#    max_age: 2d
#
#  # Beside other rules, Puma needs one of its kind. These are GitLab's figures.
#  - name: web
#    kind: puma
#    soft_limit: 1500MiB
#    grace_time: 5m
#
#  # Containers are matched by name or by label. Their own labels, such as memkiller.soft_limit, need no rule.
#  - name: shop
#    containers: ["shop-worker-*"]
#    soft_limit: 70%
#
#  # No units: every other Sidekiq.
#  - name: everything-else
