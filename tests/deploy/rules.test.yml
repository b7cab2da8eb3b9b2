# Each rule is silent the minute before it should fire, and fires on that minute.
rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'churnwatch_state_lost{job="kubernetes-pods"}', values: 0x4 stale }
    alert_rule_test:
      - { alertname: ChurnwatchWorkersDown, eval_time: 6m }
      - alertname: ChurnwatchWorkersDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No worker is up.", runbook: "docs/runbook.md#workersdown" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_state_lost', values: 0x4 1x20 }
    alert_rule_test:
      - { alertname: ChurnwatchStateLost, eval_time: 5m }
      - alertname: ChurnwatchStateLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "Redis is emptied or set to evict, and the workers stand still.", runbook: "docs/runbook.md#statelost" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_alerts_held{reason="outage"}', values: 0x4 1x40 }
    alert_rule_test:
      - { alertname: ChurnwatchOrdersOutage, eval_time: 34m }
      - alertname: ChurnwatchOrdersOutage
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "Orders are far below their usual rate, and alerts are held.", runbook: "docs/runbook.md#ordersoutage" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_feed_age_seconds', values: 260000+60x30 }
      - { series: 'churnwatch_orders_overdue', values: 12+1x30 }
    alert_rule_test:
      - { alertname: ChurnwatchFeedStale, eval_time: 9m }
      - alertname: ChurnwatchFeedStale
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "No order has moved the clock for far longer than is usual.", runbook: "docs/runbook.md#feedstale" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_alerts_held{reason="breaker"}', values: 0x4 1x20 }
    alert_rule_test:
      - { alertname: ChurnwatchBreakerTripped, eval_time: 5m }
      - alertname: ChurnwatchBreakerTripped
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "A wave of alerts is being held.", runbook: "docs/runbook.md#breakertripped" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_alerts_held{reason="paused"}', values: 0x4 1x800 }
    alert_rule_test:
      - { alertname: ChurnwatchPausedLong, eval_time: 724m }
      - alertname: ChurnwatchPausedLong
        eval_time: 725m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Alerts have been paused by hand for twelve hours.", runbook: "docs/runbook.md#pausedlong" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_lag_events', values: 0x4 20000x30 }
    alert_rule_test:
      - { alertname: ChurnwatchLagging, eval_time: 14m }
      - alertname: ChurnwatchLagging
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The workers are behind the topics, so the clock stands still.", runbook: "docs/runbook.md#lagging" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_outbox_messages', values: 0x4 500x20 }
    alert_rule_test:
      - { alertname: ChurnwatchOutboxStuck, eval_time: 9m }
      - alertname: ChurnwatchOutboxStuck
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "Alerts are decided but not reaching Kafka.", runbook: "docs/runbook.md#outboxstuck" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_timers_due', values: 0x4 50000x30 }
    alert_rule_test:
      - { alertname: ChurnwatchTimersBehind, eval_time: 19m }
      - alertname: ChurnwatchTimersBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Silence checks are piling up.", runbook: "docs/runbook.md#timersbehind" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_dead_letters_total', values: 0x4 100+100x30 }
      - { series: 'churnwatch_events_total', values: 0+100x40 }
    alert_rule_test:
      - { alertname: ChurnwatchDeadLetters, eval_time: 14m }
      - alertname: ChurnwatchDeadLetters
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Over 1% of messages are not usable events.", runbook: "docs/runbook.md#deadletters" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_model_loaded', values: 1x4 0x80 }
    alert_rule_test:
      - { alertname: ChurnwatchNoModel, eval_time: 64m }
      - alertname: ChurnwatchNoModel
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "There is no model, so no alerts.", runbook: "docs/runbook.md#nomodel" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_clock_timestamp_seconds', values: 1000x4 2000000x80 }
      - { series: 'churnwatch_model_data_timestamp_seconds', values: 1000x90 }
    alert_rule_test:
      - { alertname: ChurnwatchModelStale, eval_time: 64m }
      - alertname: ChurnwatchModelStale
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The live model has seen nothing of the last two weeks.", runbook: "docs/runbook.md#modelstale" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_risk_drift', values: 0.1x4 0.4x140 }
    alert_rule_test:
      - { alertname: ChurnwatchRiskDrift, eval_time: 124m }
      - alertname: ChurnwatchRiskDrift
        eval_time: 125m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The spread of risk has moved far from that at training.", runbook: "docs/runbook.md#riskdrift" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_trainer_archived_timestamp_seconds', values: 0x90 }
    alert_rule_test:
      - { alertname: ChurnwatchArchiveStale, eval_time: 64m }
      - alertname: ChurnwatchArchiveStale
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "Nothing has been archived for an hour.", runbook: "docs/runbook.md#archivestale" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_trainer_runs_total{outcome="failed"}', values: 0x4 1x20 }
    alert_rule_test:
      - { alertname: ChurnwatchRefreshFailing, eval_time: 9m }
      - alertname: ChurnwatchRefreshFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "A refresh of the model has failed.", runbook: "docs/runbook.md#refreshfailing" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_alerts_held{reason="gap"}', values: 0x4 1x20 }
    alert_rule_test:
      - { alertname: ChurnwatchFeedGap, eval_time: 5m }
      - alertname: ChurnwatchFeedGap
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "Kafka lost orders before they were read, and alerts are held.", runbook: "docs/runbook.md#feedgap" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_delivery_stopped{sink="webhook"}', values: 0x4 1x20 }
    alert_rule_test:
      - { alertname: ChurnwatchDeliveryStopped, eval_time: 5m }
      - alertname: ChurnwatchDeliveryStopped
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "A destination has answered 410 Gone, and gets no more alerts.", runbook: "docs/runbook.md#deliverystopped" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_delivery_alerts{state="parked"}', values: 0x4 1x20 }
    alert_rule_test:
      - { alertname: ChurnwatchAlertsParked, eval_time: 9m }
      - alertname: ChurnwatchAlertsParked
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "A destination has refused some alerts, and they are no longer tried.", runbook: "docs/runbook.md#alertsparked" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_delivery_failing_seconds{sink="webhook"}', values: 660+60x20 }
    alert_rule_test:
      - { alertname: ChurnwatchDeliveryFailing, eval_time: 5m }
      - alertname: ChurnwatchDeliveryFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "A destination has taken no alert for a quarter of an hour.", runbook: "docs/runbook.md#deliveryfailing" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_trainer_archive_gaps', values: 0x4 1x20 }
    alert_rule_test:
      - { alertname: ChurnwatchArchiveGaps, eval_time: 5m }
      - alertname: ChurnwatchArchiveGaps
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The archive has lost events that Kafka no longer has.", runbook: "docs/runbook.md#archivegaps" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_receive_requests_total{route="shopify",status="503"}', values: 0x4 1+1x20 }
    alert_rule_test:
      - { alertname: ChurnwatchReceiveFailing, eval_time: 14m }
      - alertname: ChurnwatchReceiveFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "Senders have been told to try again for ten minutes.", runbook: "docs/runbook.md#receivefailing" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_receive_requests_total{route="stripe",status="401"}', values: 0x4 3+1x20 }
      - { series: 'churnwatch_receive_requests_total{route="stripe",status="200"}', values: 9x25 }
      - { series: 'churnwatch_receive_requests_total{route="events",status="401"}', values: 0+5x25 }
      - { series: 'churnwatch_receive_requests_total{route="events",status="200"}', values: 0+50x25 }
    alert_rule_test:
      - { alertname: ChurnwatchSignaturesRefused, eval_time: 9m }
      - alertname: ChurnwatchSignaturesRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, route: stripe }
            exp_annotations: { summary: "Most requests to a route have a wrong token or signature.", runbook: "docs/runbook.md#signaturesrefused" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_pull_failing', values: 0x4 1x40 }
    alert_rule_test:
      - { alertname: ChurnwatchPullFailing, eval_time: 14m }
      - alertname: ChurnwatchPullFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "The shop has not been read for ten minutes, and alerts are held.", runbook: "docs/runbook.md#pullfailing" }
  - interval: 1m
    input_series:
      - { series: 'churnwatch_alerts_held{reason="pull"}', values: 0x4 1x40 }
    alert_rule_test:
      - { alertname: ChurnwatchPullBehind, eval_time: 34m }
      - alertname: ChurnwatchPullBehind
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No pull has finished lately, and alerts are held.", runbook: "docs/runbook.md#pullbehind" }
