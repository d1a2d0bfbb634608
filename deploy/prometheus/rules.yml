# Alerting rules for collectors that are scraped under the job name "patchwatch".
# Every collector reports the same verdicts, hence each `max`.
groups:
  # Leave this group out if a webhook already sends patchwatch's alerts to Alertmanager.
  - name: patchwatch-verdicts
    rules:
      - alert: PatchwatchRegression
        expr: |
          max by (rollout, instance_type) (
            patchwatch_impact_cost_percent{simulated="false"}
            and on (job, instance, rollout, instance_type) patchwatch_impact_verdict{verdict="regression"} == 1
            and on (job, instance, rollout, instance_type) patchwatch_impact_ended == 0
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Rollout {{ $labels.rollout }} costs {{ $labels.instance_type }} {{ $value | printf "%.1f" }}%
      - alert: PatchwatchLatencyStep
        expr: max by (kind) (patchwatch_alerts_firing{kind=~"step|fleet_change", simulated="false"}) > 0
        labels:
          severity: warning
        annotations:
          summary: Alerts of kind {{ $labels.kind }} are firing; `patchwatch api alerts` lists them
      - alert: PatchwatchRolloutUnhealthy
        expr: max by (kind) (patchwatch_alerts_firing{kind=~"failures|crash_loop|down", simulated="false"}) > 0
        labels:
          severity: critical
        annotations:
          summary: A rollout has alerts of kind {{ $labels.kind }}; `patchwatch gate` says where
      - alert: PatchwatchRolloutStuck
        expr: max(patchwatch_alerts_firing{kind="stuck", simulated="false"}) > 0
        labels:
          severity: warning
        annotations:
          summary: A started rollout is stuck or late; `patchwatch api alerts` says which

  - name: patchwatch-collector
    rules:
      - alert: PatchwatchDown
        expr: up{job="patchwatch"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Collector {{ $labels.instance }} does not answer
      - alert: PatchwatchNoReports
        expr: sum(rate(patchwatch_reports_total{outcome="stored"}[10m])) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No collector is storing reports; check the agents and the database
      - alert: PatchwatchJobFailing
        expr: rate(patchwatch_job_failures_total[5m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.task }} job keeps failing on {{ $labels.instance }}; its log says why
      - alert: PatchwatchJobBehind
        # slow_steps runs once an hour.
        expr: |
          max by (task) (patchwatch_job_lag_seconds{task!="slow_steps"}) > 1200
          or max by (task) (patchwatch_job_lag_seconds) > 7200
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.task }} job is behind; the collectors' logs say why
      - alert: PatchwatchRunawayStreams
        expr: sum(rate(patchwatch_folded_streams_total[15m])) > 0
        for: 1h
        labels:
          severity: info
        annotations:
          summary: A host's stream names or tags never repeat; its warnings name the stream
      - alert: PatchwatchRefusingAgents
        expr: sum by (reason) (rate(patchwatch_refusals_total{reason!="too_many_views"}[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Agents keep being turned away ({{ $labels.reason }})
      - alert: PatchwatchReportsRejected
        expr: sum(increase(patchwatch_reports_total{outcome="rejected"}[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: Reports were rejected for good; the agents' logs say why
      - alert: PatchwatchReportsLost
        expr: sum(increase(patchwatch_lost_reports_total[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: Agents dropped reports; `patchwatch hosts` shows which, and their logs say why
      - alert: PatchwatchWebhookFailing
        expr: |
          sum(increase(patchwatch_deliveries_total{outcome="failed"}[1h])) > 0
          or max(patchwatch_webhooks_disabled) > 0
          or max(min_over_time(patchwatch_deliveries_pending[15m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Alerts are not reaching a webhook; `patchwatch webhook deliveries ID` says why
