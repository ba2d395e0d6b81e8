# Prometheus alert rules. They take the scrape job to be named "slotwise"; see docs/monitoring.md.
groups:
  - name: slotwise
    rules:
      - alert: SlotwiseAbsent
        expr: up{job="slotwise"} == 0 or absent(up{job="slotwise"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The controller does not answer
          description: No pool is scaled, and running tasks are killed when their lease runs out. Start the service.

      - alert: SlotwiseStoreFailing
        expr: slotwise_store_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The state folder cannot be written
          description: No task starts and no pool is resized. Free some room on its disk.

      - alert: SlotwiseDiskLow
        expr: slotwise_disk_free_bytes < 2 ^ 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The state folder's disk has under 1 GB free
          description: Free some room, or lower the limits in [records].

      - alert: SlotwisePoolStale
        expr: time() - slotwise_pool_last_good_tick_timestamp_seconds > 600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} has had no good tick for 15 minutes
          description: It does not shrink meanwhile. `slotwise status` says what cannot be read.

      - alert: SlotwisePoolSuspended
        expr: slotwise_pool_suspended_seconds > 600
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} has been suspended for 10 minutes
          description: It starts no jobs. slotwise undoes only its own suspensions, so find who made this one.

      - alert: SlotwisePoolAtMaximum
        expr: slotwise_pool_unmet_demand > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Work has waited 30 minutes because pool {{ $labels.pool }} is at its maximum
          description: Raise `max_workers`, or accept the wait.

      - alert: SlotwiseUnmatchedWorkers
        expr: slotwise_pool_unmatched_workers > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has workers with no known job
          description: slotwise cannot release them. `slotwise trace --workers` lists them.

      - alert: SlotwiseRival
        expr: slotwise_pool_rival == 1 and on (job, instance) slotwise_dry_run == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Something else resizes pool {{ $labels.pool }}
          description: Two autoscalers undo each other. `slotwise status` says what was seen.

      - alert: SlotwisePushBehind
        expr: time() - (slotwise_first_unpushed_timestamp_seconds > 0) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Records have waited over 30 minutes to be pushed
          description: The state folder grows until they are. The service's log says why they are not.

      - alert: SlotwiseChangesFailing
        expr: slotwise_pool_change{outcome="failed"} == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Changes to pool {{ $labels.pool }} have failed for 10 minutes
          description: It does not follow its work. `slotwise status` gives the provider's error.

      - alert: SlotwiseSlotsWithoutWorkers
        expr: slotwise_pool_longest_boot_seconds > 1800
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has had a slot with no worker for 30 minutes
          description: Its job is queued, or does not come up. `slotwise status` says which.

      - alert: SlotwiseWorkWaiting
        expr: slotwise_pool_waiting_work > 0 or slotwise_waiting_tasks{reason="no_pool"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Work has been waiting for an hour without a break
          description: "`slotwise status` says what it waits for."

      - alert: SlotwiseConfigurationRejected
        expr: slotwise_configuration_rejected == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The changed configuration was rejected
          description: The last good one stays in force, and a restart would fail. `slotwise status` gives the error.

      - alert: SlotwiseHeldIdleWorkers
        expr: slotwise_pool_held_idle_workers > 0
        for: 60m
        labels: {severity: warning}
        annotations:
          summary: Spark has held workers of pool {{ $labels.pool }} idle for an hour
          description: "`slotwise status` names the application, and the setting that would free them."

      - alert: SlotwiseUnreadableDriver
        expr: slotwise_pool_unreadable_drivers > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A Spark driver of pool {{ $labels.pool }} has been unreadable for 15 minutes
          description: "`slotwise status` names the application, and the setting that cures it."

      - alert: SlotwiseExecutorsOutOfMemory
        expr: slotwise_pool_out_of_memory_executors > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Spark executors of pool {{ $labels.pool }} die for lack of memory
          description: "`slotwise status` names the application. Raise its spark.executor.memory."

      - alert: SlotwiseReadingsFailing
        expr: increase(slotwise_pool_failed_readings_total[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Readings of pool {{ $labels.pool }} have kept failing for 30 minutes
          description: "It acts only at the ticks in between. The service's log gives the errors."
