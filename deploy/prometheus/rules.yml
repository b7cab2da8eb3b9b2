groups:
  - name: churnwatch
    rules:
      - alert: ChurnwatchWorkersDown
        expr: absent(churnwatch_state_lost)  # only workers have it, whatever their job is called
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No worker is up.
          runbook: docs/runbook.md#workersdown
      - alert: ChurnwatchStateLost
        expr: max(churnwatch_state_lost) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Redis is emptied or set to evict, and the workers stand still.
          runbook: docs/runbook.md#statelost
      - alert: ChurnwatchOrdersOutage
        expr: max(churnwatch_alerts_held{reason="outage"}) == 1
        for: 30m  # a nightly batch may be part-way through
        labels: { severity: critical }
        annotations:
          summary: Orders are far below their usual rate, and alerts are held.
          runbook: docs/runbook.md#ordersoutage
      - alert: ChurnwatchFeedGap
        expr: max(churnwatch_alerts_held{reason="gap"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Kafka lost orders before they were read, and alerts are held.
          runbook: docs/runbook.md#feedgap
      - alert: ChurnwatchFeedStale
        expr: min(churnwatch_orders_overdue) > 16 or min(churnwatch_feed_age_seconds) > 21 * 86400
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: No order has moved the clock for far longer than is usual.
          runbook: docs/runbook.md#feedstale
      - alert: ChurnwatchBreakerTripped
        expr: max(churnwatch_alerts_held{reason="breaker"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A wave of alerts is being held.
          runbook: docs/runbook.md#breakertripped
      - alert: ChurnwatchPausedLong
        expr: max(churnwatch_alerts_held{reason="paused"}) == 1
        for: 720m
        labels: { severity: warning }
        annotations:
          summary: Alerts have been paused by hand for twelve hours.
          runbook: docs/runbook.md#pausedlong
      - alert: ChurnwatchLagging
        expr: min(churnwatch_lag_events) > 10000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The workers are behind the topics, so the clock stands still.
          runbook: docs/runbook.md#lagging
      - alert: ChurnwatchOutboxStuck
        expr: min(churnwatch_outbox_messages) > 100
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Alerts are decided but not reaching Kafka.
          runbook: docs/runbook.md#outboxstuck
      - alert: ChurnwatchTimersBehind
        expr: min(churnwatch_timers_due) > 10000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Silence checks are piling up.
          runbook: docs/runbook.md#timersbehind
      - alert: ChurnwatchDeadLetters
        expr: sum(rate(churnwatch_dead_letters_total[5m])) / sum(rate(churnwatch_events_total[5m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of messages are not usable events.
          runbook: docs/runbook.md#deadletters
      - alert: ChurnwatchNoModel
        expr: max(churnwatch_model_loaded) == 0
        for: 60m
        labels: { severity: warning }
        annotations:
          summary: There is no model, so no alerts.
          runbook: docs/runbook.md#nomodel
      - alert: ChurnwatchModelStale
        expr: max(churnwatch_clock_timestamp_seconds) - max(churnwatch_model_data_timestamp_seconds > 0) > 14 * 86400
        for: 60m
        labels: { severity: warning }
        annotations:
          summary: The live model has seen nothing of the last two weeks.
          runbook: docs/runbook.md#modelstale
      - alert: ChurnwatchRiskDrift
        expr: max(churnwatch_risk_drift) > 0.25
        for: 120m
        labels: { severity: warning }
        annotations:
          summary: The spread of risk has moved far from that at training.
          runbook: docs/runbook.md#riskdrift
      - alert: ChurnwatchArchiveStale
        expr: absent(time() - churnwatch_trainer_archived_timestamp_seconds < 3600)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Nothing has been archived for an hour.
          runbook: docs/runbook.md#archivestale
      - alert: ChurnwatchRefreshFailing
        expr: sum(increase(churnwatch_trainer_runs_total{outcome="failed"}[2h])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A refresh of the model has failed.
          runbook: docs/runbook.md#refreshfailing
      - alert: ChurnwatchDeliveryStopped
        expr: max(churnwatch_delivery_stopped) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A destination has answered 410 Gone, and gets no more alerts.
          runbook: docs/runbook.md#deliverystopped
      - alert: ChurnwatchAlertsParked
        expr: sum(churnwatch_delivery_alerts{state="parked"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A destination has refused some alerts, and they are no longer tried.
          runbook: docs/runbook.md#alertsparked
      - alert: ChurnwatchDeliveryFailing
        expr: max(churnwatch_delivery_failing_seconds) > 900
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A destination has taken no alert for a quarter of an hour.
          runbook: docs/runbook.md#deliveryfailing
      - alert: ChurnwatchArchiveGaps
        expr: max(churnwatch_trainer_archive_gaps) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: The archive has lost events that Kafka no longer has.
          runbook: docs/runbook.md#archivegaps
      - alert: ChurnwatchReceiveFailing
        expr: sum(increase(churnwatch_receive_requests_total{status="503"}[5m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Senders have been told to try again for ten minutes.
          runbook: docs/runbook.md#receivefailing
      - alert: ChurnwatchSignaturesRefused
        # A stranger's attempts do not outnumber a route's real traffic, and a wrong secret refuses all of it.
        expr: >-
          sum by (route) (increase(churnwatch_receive_requests_total{status="401"}[1h]))
          > 2 + sum by (route) (increase(churnwatch_receive_requests_total{status="200"}[1h]))
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Most requests to a route have a wrong token or signature.
          runbook: docs/runbook.md#signaturesrefused
      - alert: ChurnwatchPullFailing
        expr: max(churnwatch_pull_failing) == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: The shop has not been read for ten minutes, and alerts are held.
          runbook: docs/runbook.md#pullfailing
      - alert: ChurnwatchPullBehind
        expr: max(churnwatch_alerts_held{reason="pull"}) == 1  # workers report this, so it fires when pull is down too
        for: 30m
        labels: { severity: critical }
        annotations:
          summary: No pull has finished lately, and alerts are held.
          runbook: docs/runbook.md#pullbehind
