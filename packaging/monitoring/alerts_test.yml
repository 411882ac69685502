# Run with: promtool test rules alerts_test.yml
# Each alert is silent before its time, then fires, and only for the right series.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="memkiller", instance="web1"}', values: 1x9 0x20}
      - {series: 'up{job="node", instance="web1"}', values: 0x30}
    alert_rule_test:
      - {alertname: MemkillerDown, eval_time: 12m}
      - alertname: MemkillerDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: memkiller, instance: web1}
            exp_annotations:
              summary: memkiller on web1 does not answer. See systemctl status memkiller.

  - interval: 1m
    input_series:
      - {series: 'memkiller_restarts_total{rule="all", reason="max_age", outcome="failed"}', values: 0x9 1x60}
      - {series: 'memkiller_restarts_total{rule="fine", reason="max_age", outcome="restarted"}', values: 0+1x70}
    alert_rule_test:
      - {alertname: MemkillerRestartFailed, eval_time: 9m}
      - alertname: MemkillerRestartFailed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, rule: all}
            exp_annotations:
              summary: A worker under the rule all did not come back. See memkiller history.
      - {alertname: MemkillerRestartFailed, eval_time: 45m}

  - interval: 1m
    input_series:
      - {series: 'memkiller_unit_state{unit="a.service", state="quiet"}', values: 1x4 0x30}
      - {series: 'memkiller_unit_state{unit="a.service", state="starting"}', values: 0x4 1x30}
      - {series: 'memkiller_unit_state{unit="b.service", state="grace"}', values: 1x35}
      - {series: 'memkiller_unit_state{unit="c.service", state="quiet"}', values: 1x35}
      - {series: 'memkiller_unit_standby{unit="c.service"}', values: 1x35}
      - {series: 'memkiller_unit_state{unit="memkiller-standby1-c.service", state="quiet"}', values: 1x35}
    alert_rule_test:
      - {alertname: MemkillerRestartStuck, eval_time: 14m}
      - alertname: MemkillerRestartStuck
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, unit: a.service}
            exp_annotations:
              summary: a.service has been restarting for 15 minutes and takes no jobs. See memkiller status.

  - interval: 1m
    input_series:
      - {series: 'memkiller_kills_total{rule="all"}', values: 0x9 1x60}
    alert_rule_test:
      - {alertname: MemkillerWorkerKilled, eval_time: 9m}
      - alertname: MemkillerWorkerKilled
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, rule: all}
            exp_annotations:
              summary: A worker under the rule all ran out of memory or ignored TERM, and was killed. memkiller history says what became of its jobs.
      - {alertname: MemkillerWorkerKilled, eval_time: 45m}

  - interval: 1m
    input_series:
      - {series: 'memkiller_unit_backoff{unit="a.service"}', values: 0x9 1x2 0x30}
    alert_rule_test:
      - {alertname: MemkillerLimitTooLow, eval_time: 9m}
      - alertname: MemkillerLimitTooLow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, unit: a.service}
            exp_annotations:
              summary: a.service is over its limit as soon as it has booted. Raise the limit.
      - {alertname: MemkillerLimitTooLow, eval_time: 25m}

  - interval: 1m
    input_series:
      - {series: 'memkiller_unit_restarts_total{unit="a.service"}', values: 0x60 1+1x10}
      - {series: 'memkiller_unit_restarts_total{unit="b.service"}', values: 0x60 2x10}
    alert_rule_test:
      - {alertname: MemkillerFrequentRestarts, eval_time: 65m}
      - alertname: MemkillerFrequentRestarts
        eval_time: 68m
        exp_alerts:
          - exp_labels: {severity: warning, unit: a.service}
            exp_annotations:
              summary: a.service was restarted more than six times in an hour. Find the leak with memkiller blame.

  - interval: 1m
    input_series:
      - {series: 'memkiller_unit_size_bytes{unit="a.service"}', values: 100x4 101x20}
      - {series: 'memkiller_unit_hard_limit_bytes{unit="a.service"}', values: 100x25}
      - {series: 'memkiller_unit_dry_run{unit="a.service"}', values: 0x25}
      - {series: 'memkiller_unit_size_bytes{unit="b.service"}', values: 100x4 101x20}
      - {series: 'memkiller_unit_hard_limit_bytes{unit="b.service"}', values: 100x25}
      - {series: 'memkiller_unit_dry_run{unit="b.service"}', values: 1x25}
    alert_rule_test:
      - {alertname: MemkillerOverHardLimit, eval_time: 14m}
      - alertname: MemkillerOverHardLimit
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, unit: a.service}
            exp_annotations:
              summary: a.service has been over its hard limit for 10 minutes. See memkiller status for what holds the restart back.

  - interval: 1m
    input_series:
      - {series: 'memkiller_last_reload_successful{instance="web1"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: MemkillerReloadRefused, eval_time: 12m}
      - alertname: MemkillerReloadRefused
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web1}
            exp_annotations:
              summary: The policy on web1 is not valid, so an earlier one is in force. Run memkiller check.

  - interval: 1m
    input_series:
      - {series: 'memkiller_polling{instance="web1"}', values: 1x20}
      - {series: 'memkiller_polling{instance="web2"}', values: 0x20}
    alert_rule_test:
      - {alertname: MemkillerPolling, eval_time: 14m}
      - alertname: MemkillerPolling
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: info, instance: web1}
            exp_annotations:
              summary: memkiller on web1 polls, because eBPF did not load. Run memkiller doctor.

  - interval: 1m
    input_series:
      - {series: 'memkiller_jobs_total{rule="all", fate="lost"}', values: 0x9 2x60}
      - {series: 'memkiller_jobs_total{rule="fine", fate="requeued"}', values: 0+1x70}
      - {series: 'memkiller_jobs_total{rule="exports", fate="parked"}', values: 0x9 1x60}
      - {series: 'memkiller_oom_kills_total{rule="all"}', values: 0x9 1x60}
    alert_rule_test:
      - {alertname: MemkillerJobParked, eval_time: 9m}
      - alertname: MemkillerJobParked
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, rule: exports}
            exp_annotations:
              summary: A job under the rule exports waits in Sidekiq's dead set. memkiller history names it.
      - {alertname: MemkillerJobLost, eval_time: 9m}
      - {alertname: MemkillerOOMKill, eval_time: 9m}
      - alertname: MemkillerJobLost
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, rule: all}
            exp_annotations:
              summary: A worker under the rule all has lost a job. memkiller history names it.
      - alertname: MemkillerOOMKill
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, rule: all}
            exp_annotations:
              summary: The OOM killer has killed a worker under the rule all. See memkiller history.
      - {alertname: MemkillerJobLost, eval_time: 45m}

  - interval: 1m
    input_series:
      - {series: 'memkiller_gap_info{instance="web1", gap="unused_rule", rule="mail"}', values: 1x20}
      - {series: 'memkiller_gap_info{instance="web1", gap="left_quiet", unit="a.service"}', values: 1x2 stale}
    alert_rule_test:
      - {alertname: MemkillerUnguarded, eval_time: 4m}
      - alertname: MemkillerUnguarded
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web1, gap: unused_rule, rule: mail}
            exp_annotations:
              summary: "web1 is not fully guarded: unused_rule. memkiller status has the fix."
