# Prometheus alert rules for memkiller. MemkillerDown expects a scrape job
# named "memkiller"; the others work under any name.
groups:
  - name: memkiller
    rules:
      - alert: MemkillerDown
        expr: up{job="memkiller"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "memkiller on {{ $labels.instance }} does not answer. See systemctl status memkiller."

      - alert: MemkillerJobLost
        expr: sum without (fate) (increase(memkiller_jobs_total{fate="lost"}[30m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "A worker under the rule {{ $labels.rule }} has lost a job. memkiller history names it."

      - alert: MemkillerJobParked
        expr: sum without (fate) (increase(memkiller_jobs_total{fate="parked"}[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "A job under the rule {{ $labels.rule }} waits in Sidekiq's dead set. memkiller history names it."

      - alert: MemkillerOOMKill
        expr: increase(memkiller_oom_kills_total[30m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The OOM killer has killed a worker under the rule {{ $labels.rule }}. See memkiller history."

      - alert: MemkillerUnguarded
        expr: memkiller_gap_info == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is not fully guarded: {{ $labels.gap }}. memkiller status has the fix."

      - alert: MemkillerRestartFailed
        expr: sum without (reason, outcome) (increase(memkiller_restarts_total{outcome="failed"}[30m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "A worker under the rule {{ $labels.rule }} did not come back. See memkiller history."

      - alert: MemkillerRestartStuck
        # Under "standby: auto" a drain, and that of its copy, may rightly take an hour.
        expr: >-
          sum without (state) (memkiller_unit_state{state=~"quiet|stopping|starting", unit!~"memkiller-standby[1-9]-.*"}) > 0
          unless memkiller_unit_standby == 1
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.unit }} has been restarting for 15 minutes and takes no jobs. See memkiller status."

      - alert: MemkillerWorkerKilled
        expr: increase(memkiller_kills_total[30m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A worker under the rule {{ $labels.rule }} ran out of memory or ignored TERM, and was killed. memkiller history says what became of its jobs."

      - alert: MemkillerLimitTooLow
        # The back-off ends for each new attempt, which must not resolve the alert.
        expr: max_over_time(memkiller_unit_backoff[10m]) == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.unit }} is over its limit as soon as it has booted. Raise the limit."

      - alert: MemkillerFrequentRestarts
        expr: increase(memkiller_unit_restarts_total[1h]) > 6
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.unit }} was restarted more than six times in an hour. Find the leak with memkiller blame."

      - alert: MemkillerOverHardLimit
        expr: memkiller_unit_size_bytes > memkiller_unit_hard_limit_bytes unless memkiller_unit_dry_run == 1 unless memkiller_unit_standby == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.unit }} has been over its hard limit for 10 minutes. See memkiller status for what holds the restart back."

      - alert: MemkillerReloadRefused
        expr: memkiller_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The policy on {{ $labels.instance }} is not valid, so an earlier one is in force. Run memkiller check."

      - alert: MemkillerPolling
        expr: memkiller_polling == 1
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "memkiller on {{ $labels.instance }} polls, because eBPF did not load. Run memkiller doctor."
