# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a controller that stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="slotwise"}', values: 1x5 0x10}
    alert_rule_test:
      - {eval_time: 8m, alertname: SlotwiseAbsent}
      - eval_time: 10m
        alertname: SlotwiseAbsent
        exp_alerts:
          - exp_labels: {job: slotwise, severity: critical}
            exp_annotations:
              summary: The controller does not answer
              description: No pool is scaled, and running tasks are killed when their lease runs out. Start the service.

  - name: a controller that is not scraped at all
    interval: 1m
    input_series: []
    alert_rule_test:
      - {eval_time: 2m, alertname: SlotwiseAbsent}
      - eval_time: 4m
        alertname: SlotwiseAbsent
        exp_alerts:
          - exp_labels: {job: slotwise, severity: critical}
            exp_annotations:
              summary: The controller does not answer
              description: No pool is scaled, and running tasks are killed when their lease runs out. Start the service.

  - name: a store that cannot be written
    interval: 1m
    input_series:
      - {series: 'slotwise_store_failing', values: 0x5 1x10}
    alert_rule_test:
      - {eval_time: 7m, alertname: SlotwiseStoreFailing}
      - eval_time: 9m
        alertname: SlotwiseStoreFailing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The state folder cannot be written
              description: No task starts and no pool is resized. Free some room on its disk.

  - name: a disk that fills
    interval: 1m
    input_series:
      - {series: 'slotwise_disk_free_bytes', values: 2000000000x15 1000000x20}
    alert_rule_test:
      - {eval_time: 25m, alertname: SlotwiseDiskLow}
      - eval_time: 27m
        alertname: SlotwiseDiskLow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The state folder's disk has under 1 GB free
              description: Free some room, or lower the limits in [records].

  - name: a pool whose ticks stop
    interval: 1m
    input_series:
      - {series: 'slotwise_pool_last_good_tick_timestamp_seconds{pool="bad"}', values: 60x60}
      - {series: 'slotwise_pool_last_good_tick_timestamp_seconds{pool="good"}', values: 0+60x60}
    alert_rule_test:
      - {eval_time: 15m, alertname: SlotwisePoolStale}
      - eval_time: 18m
        alertname: SlotwisePoolStale
        exp_alerts:
          - exp_labels: {pool: bad, severity: critical}
            exp_annotations:
              summary: Pool bad has had no good tick for 15 minutes
              description: It does not shrink meanwhile. `slotwise status` says what cannot be read.

  - name: a suspension that lasts
    interval: 1m
    input_series:
      - {series: 'slotwise_pool_suspended_seconds{pool="bad"}', values: 0+60x60}
      - {series: 'slotwise_pool_suspended_seconds{pool="good"}', values: 0x60}
    alert_rule_test:
      - {eval_time: 10m, alertname: SlotwisePoolSuspended}
      - eval_time: 11m
        alertname: SlotwisePoolSuspended
        exp_alerts:
          - exp_labels: {pool: bad, severity: critical}
            exp_annotations:
              summary: Pool bad has been suspended for 10 minutes
              description: It starts no jobs. slotwise undoes only its own suspensions, so find who made this one.

  - name: demand that lasts at the maximum
    interval: 1m
    input_series:
      - {series: 'slotwise_pool_unmet_demand{pool="bad"}', values: 5x60}
      - {series: 'slotwise_pool_unmet_demand{pool="good"}', values: 5x20 0x40}
    alert_rule_test:
      - {eval_time: 29m, alertname: SlotwisePoolAtMaximum}
      - eval_time: 31m
        alertname: SlotwisePoolAtMaximum
        exp_alerts:
          - exp_labels: {pool: bad, severity: warning}
            exp_annotations:
              summary: Work has waited 30 minutes because pool bad is at its maximum
              description: Raise `max_workers`, or accept the wait.

  - name: a worker that stays unmatched
    interval: 1m
    input_series:
      - {series: 'slotwise_pool_unmatched_workers{pool="bad"}', values: 1x60}
      - {series: 'slotwise_pool_unmatched_workers{pool="good"}', values: 0x60}
    alert_rule_test:
      - {eval_time: 14m, alertname: SlotwiseUnmatchedWorkers}
      - eval_time: 16m
        alertname: SlotwiseUnmatchedWorkers
        exp_alerts:
          - exp_labels: {pool: bad, severity: warning}
            exp_annotations:
              summary: Pool bad has workers with no known job
              description: slotwise cannot release them. `slotwise trace --workers` lists them.

  - name: a rival, except in a dry run
    interval: 1m
    input_series:
      - {series: 'slotwise_pool_rival{instance="live",pool="bad"}', values: 1x10}
      - {series: 'slotwise_dry_run{instance="live"}', values: 0x10}
      - {series: 'slotwise_pool_rival{instance="dry",pool="bad"}', values: 1x10}
      - {series: 'slotwise_dry_run{instance="dry"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: SlotwiseRival}
      - eval_time: 6m
        alertname: SlotwiseRival
        exp_alerts:
          - exp_labels: {instance: live, pool: bad, severity: warning}
            exp_annotations:
              summary: Something else resizes pool bad
              description: Two autoscalers undo each other. `slotwise status` says what was seen.

  - name: an outbox that does not empty
    interval: 1m
    input_series:
      - {series: 'slotwise_first_unpushed_timestamp_seconds{instance="stuck"}', values: 60x60}
      - {series: 'slotwise_first_unpushed_timestamp_seconds{instance="empty"}', values: 0x60}
    alert_rule_test:
      - {eval_time: 35m, alertname: SlotwisePushBehind}
      - eval_time: 38m
        alertname: SlotwisePushBehind
        exp_alerts:
          - exp_labels: {instance: stuck, severity: warning}
            exp_annotations:
              summary: Records have waited over 30 minutes to be pushed
              description: The state folder grows until they are. The service's log says why they are not.

  - name: changes that keep failing, beside one that failed once
    interval: 1m
    input_series:
      - {series: 'slotwise_pool_change{pool="a", outcome="failed"}', values: 0x5 1x20}
      - {series: 'slotwise_pool_change{pool="b", outcome="failed"}', values: 0x5 1 0x19}
      - {series: 'slotwise_pool_change{pool="b", outcome="done"}', values: 1x26}
    alert_rule_test:
      - {eval_time: 15m, alertname: SlotwiseChangesFailing}
      - eval_time: 17m
        alertname: SlotwiseChangesFailing
        exp_alerts:
          - exp_labels: {pool: a, outcome: failed, severity: critical}
            exp_annotations:
              summary: Changes to pool a have failed for 10 minutes
              description: It does not follow its work. `slotwise status` gives the provider's error.

  - name: a slot that stays without a worker, beside a pool that is always booting another
    interval: 1m
    input_series:
      - {series: 'slotwise_pool_longest_boot_seconds{pool="a"}', values: 0+60x40}
      - {series: 'slotwise_pool_longest_boot_seconds{pool="b"}', values: 90x40}
    alert_rule_test:
      - {eval_time: 29m, alertname: SlotwiseSlotsWithoutWorkers}
      - eval_time: 32m
        alertname: SlotwiseSlotsWithoutWorkers
        exp_alerts:
          - exp_labels: {pool: a, severity: warning}
            exp_annotations:
              summary: Pool a has had a slot with no worker for 30 minutes
              description: Its job is queued, or does not come up. `slotwise status` says which.

  - name: work that has waited long, for a pool or for want of one
    interval: 1m
    input_series:
      - {series: 'slotwise_pool_waiting_work{pool="a"}', values: 3x70}
      - {series: 'slotwise_pool_waiting_work{pool="b"}', values: 3x30 0 3x39}
      - {series: 'slotwise_waiting_tasks{reason="no_pool"}', values: 1x70}
      - {series: 'slotwise_waiting_tasks{reason="held"}', values: 1x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: SlotwiseWorkWaiting}
      - eval_time: 62m
        alertname: SlotwiseWorkWaiting
        exp_alerts:
          - exp_labels: {pool: a, severity: warning}
            exp_annotations: &waiting
              summary: Work has been waiting for an hour without a break
              description: "`slotwise status` says what it waits for."
          - exp_labels: {reason: no_pool, severity: warning}
            exp_annotations: *waiting

  - name: a configuration that stays wrong
    interval: 1m
    input_series:
      - {series: 'slotwise_configuration_rejected', values: 0x5 1x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: SlotwiseConfigurationRejected}
      - eval_time: 12m
        alertname: SlotwiseConfigurationRejected
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The changed configuration was rejected
              description: The last good one stays in force, and a restart would fail. `slotwise status` gives the error.

  - name: Spark applications have held workers idle for an hour
    interval: 1m
    input_series:
      - {series: 'slotwise_pool_held_idle_workers{pool="a"}', values: 2x70}
      - {series: 'slotwise_pool_held_idle_workers{pool="b"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: SlotwiseHeldIdleWorkers}
      - eval_time: 63m
        alertname: SlotwiseHeldIdleWorkers
        exp_alerts:
          - exp_labels: {pool: a, severity: warning}
            exp_annotations:
              summary: Spark has held workers of pool a idle for an hour
              description: "`slotwise status` names the application, and the setting that would free them."

  - name: a Spark driver has been unreadable for 15 minutes
    interval: 1m
    input_series:
      - {series: 'slotwise_pool_unreadable_drivers{pool="a"}', values: 1x20}
      - {series: 'slotwise_pool_unreadable_drivers{pool="b"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 14m, alertname: SlotwiseUnreadableDriver}
      - eval_time: 18m
        alertname: SlotwiseUnreadableDriver
        exp_alerts:
          - exp_labels: {pool: a, severity: warning}
            exp_annotations:
              summary: A Spark driver of pool a has been unreadable for 15 minutes
              description: "`slotwise status` names the application, and the setting that cures it."

  - name: running applications have lost more than one executor for lack of memory, for 5 minutes
    interval: 1m
    input_series:
      - {series: 'slotwise_pool_out_of_memory_executors{pool="a"}', values: 2x10}
      - {series: 'slotwise_pool_out_of_memory_executors{pool="b"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 4m, alertname: SlotwiseExecutorsOutOfMemory}
      - eval_time: 8m
        alertname: SlotwiseExecutorsOutOfMemory
        exp_alerts:
          - exp_labels: {pool: a, severity: warning}
            exp_annotations:
              summary: Spark executors of pool a die for lack of memory
              description: "`slotwise status` names the application. Raise its spark.executor.memory."

  - name: some of a pool's readings have failed in every 5 minutes of the last 30
    interval: 1m
    input_series:
      - {series: 'slotwise_pool_failed_readings_total{pool="a"}', values: 0+1x40}
      - {series: 'slotwise_pool_failed_readings_total{pool="b"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 29m, alertname: SlotwiseReadingsFailing}
      - eval_time: 33m
        alertname: SlotwiseReadingsFailing
        exp_alerts:
          - exp_labels: {pool: a, severity: warning}
            exp_annotations:
              summary: Readings of pool a have kept failing for 30 minutes
              description: "It acts only at the ticks in between. The service's log gives the errors."
