# promtool test rules rules.test.yml
rule_files: [rules.yml, kured.yml]
tests:
  - name: kured is held unless a host may go, and when the collector is away
    interval: 1m
    input_series:
      - series: 'patchwatch_next_step{rollout="6.1", simulated="false", decision="go"}'
        values: 0x4 1x4 stale
    alert_rule_test:
      - {eval_time: 2m, alertname: PatchwatchHoldsReboots, exp_alerts: [exp_labels: {severity: none}]}
      - {eval_time: 7m, alertname: PatchwatchHoldsReboots}
      - {eval_time: 12m, alertname: PatchwatchHoldsReboots, exp_alerts: [exp_labels: {severity: none}]}

  - name: Two collectors give one alert, until the patch is rolled back
    interval: 1m
    input_series:
      - series: 'patchwatch_impact_cost_percent{instance="a", rollout="6.1", instance_type="i3", simulated="false"}'
        values: 5.4x30
      - series: 'patchwatch_impact_verdict{instance="a", rollout="6.1", instance_type="i3", simulated="false", verdict="regression"}'
        values: 1x30
      - series: 'patchwatch_impact_ended{instance="a", rollout="6.1", instance_type="i3", simulated="false"}'
        values: 0x14 1x15
      - series: 'patchwatch_impact_cost_percent{instance="b", rollout="6.1", instance_type="i3", simulated="false"}'
        values: 5.4x30
      - series: 'patchwatch_impact_verdict{instance="b", rollout="6.1", instance_type="i3", simulated="false", verdict="regression"}'
        values: 1x30
      - series: 'patchwatch_impact_ended{instance="b", rollout="6.1", instance_type="i3", simulated="false"}'
        values: 0x14 1x15
    alert_rule_test:
      - eval_time: 10m
        alertname: PatchwatchRegression
        exp_alerts:
          - exp_labels: {severity: warning, rollout: '6.1', instance_type: i3}
            exp_annotations:
              summary: Rollout 6.1 costs i3 5.4%
      - eval_time: 20m
        alertname: PatchwatchRegression

  - name: Simulated hosts and other verdicts raise nothing
    interval: 1m
    input_series:
      - series: 'patchwatch_impact_cost_percent{instance="a", rollout="6.1", instance_type="demo", simulated="true"}'
        values: 5.4x30
      - series: 'patchwatch_impact_verdict{instance="a", rollout="6.1", instance_type="demo", simulated="true", verdict="regression"}'
        values: 1x30
      - series: 'patchwatch_impact_ended{instance="a", rollout="6.1", instance_type="demo", simulated="true"}'
        values: 0x30
      - series: 'patchwatch_impact_cost_percent{instance="a", rollout="6.1", instance_type="r3", simulated="false"}'
        values: 5.4x30
      - series: 'patchwatch_impact_verdict{instance="a", rollout="6.1", instance_type="r3", simulated="false", verdict="regression"}'
        values: 0x30
      - series: 'patchwatch_impact_ended{instance="a", rollout="6.1", instance_type="r3", simulated="false"}'
        values: 0x30
      - series: 'patchwatch_alerts_firing{kind="step", simulated="true"}'
        values: 1x30
    alert_rule_test:
      - eval_time: 10m
        alertname: PatchwatchRegression
      - eval_time: 10m
        alertname: PatchwatchLatencyStep

  - name: A step alerts, and a regression is not counted twice
    interval: 1m
    input_series:
      - series: 'patchwatch_alerts_firing{kind="step", simulated="false"}'
        values: 1x5
      - series: 'patchwatch_alerts_firing{kind="regression", simulated="false"}'
        values: 1x5
      - series: 'patchwatch_alerts_firing{kind="fleet_change", simulated="false"}'
        values: 0x5
      - series: 'patchwatch_alerts_firing{kind="crash_loop", simulated="false"}'
        values: 1x5
    alert_rule_test:
      - eval_time: 1m
        alertname: PatchwatchRolloutUnhealthy
        exp_alerts:
          - exp_labels: {severity: critical, kind: crash_loop}
            exp_annotations:
              summary: A rollout has alerts of kind crash_loop; `patchwatch gate` says where
      - eval_time: 1m
        alertname: PatchwatchLatencyStep
        exp_alerts:
          - exp_labels: {severity: warning, kind: step}
            exp_annotations:
              summary: Alerts of kind step are firing; `patchwatch api alerts` lists them

  - name: Passing troubles raise nothing
    interval: 1m
    input_series:
      - series: 'up{job="patchwatch", instance="a"}'
        values: 1x27 0 0 0
      - series: 'patchwatch_reports_total{outcome="stored"}'
        values: 0+60x30
      - series: 'patchwatch_job_failures_total{instance="a", task="verdicts"}'
        values: 0x26 1x3
      - series: 'patchwatch_refusals_total{reason="overload"}'
        values: 0x26 9x3
      - series: 'patchwatch_reports_total{outcome="rejected"}'
        values: 0x30
      - series: 'patchwatch_deliveries_pending'
        values: 0x26 2x3
    alert_rule_test:
      - eval_time: 30m
        alertname: PatchwatchDown
      - eval_time: 30m
        alertname: PatchwatchNoReports
      - eval_time: 30m
        alertname: PatchwatchJobFailing
      - eval_time: 30m
        alertname: PatchwatchRefusingAgents
      - eval_time: 30m
        alertname: PatchwatchReportsRejected
      - eval_time: 30m
        alertname: PatchwatchWebhookFailing

  - name: Lasting troubles alert
    interval: 1m
    input_series:
      - series: 'up{job="patchwatch", instance="a"}'
        values: 0x30
      - series: 'patchwatch_reports_total{outcome="stored"}'
        values: 7x30
      - series: 'patchwatch_job_failures_total{instance="a", task="verdicts"}'
        values: 0+1x30
      - series: 'patchwatch_refusals_total{reason="overload"}'
        values: 0+1x30
      - series: 'patchwatch_reports_total{outcome="rejected"}'
        values: 0x9 1x20
      - series: 'patchwatch_lost_reports_total'
        values: 0x9 1x20
      - series: 'patchwatch_deliveries_pending'
        values: 2x30
    alert_rule_test:
      - eval_time: 30m
        alertname: PatchwatchDown
        exp_alerts:
          - exp_labels: {severity: critical, job: patchwatch, instance: a}
            exp_annotations:
              summary: Collector a does not answer
      - eval_time: 30m
        alertname: PatchwatchNoReports
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No collector is storing reports; check the agents and the database
      - eval_time: 30m
        alertname: PatchwatchJobFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, task: verdicts}
            exp_annotations:
              summary: The verdicts job keeps failing on a; its log says why
      - eval_time: 30m
        alertname: PatchwatchRefusingAgents
        exp_alerts:
          - exp_labels: {severity: warning, reason: overload}
            exp_annotations:
              summary: Agents keep being turned away (overload)
      - eval_time: 30m
        alertname: PatchwatchReportsRejected
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Reports were rejected for good; the agents' logs say why
      - eval_time: 30m
        alertname: PatchwatchWebhookFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Alerts are not reaching a webhook; `patchwatch webhook deliveries ID` says why
      - eval_time: 30m
        alertname: PatchwatchReportsLost
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Agents dropped reports; `patchwatch hosts` shows which, and their logs say why
