# Prometheus rules. Scrape each installation's workers as one job.
groups:
  - name: topostream
    rules:
      - alert: TopostreamDown
        expr: absent(topostream_role_active)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is being scraped.
          description: Check that the workers run, and that --listen is an address that Prometheus can reach.
      - alert: TopostreamRoleVacant
        expr: max by (job, role) (topostream_role_active{role!="descheduler"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker has the role {{ $labels.role }}, so no pod is bound.
          description: Each worker's /readyz says what it waits for.
      - alert: TopostreamLagging
        expr: max by (job, topic) (topostream_lag_records) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The topic {{ $labels.topic }} is read too slowly.
          description: Decisions are made on old news. Check the worker's CPU and the broker.
      - alert: TopostreamBindsSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(topostream_bind_latency_seconds_bucket[5m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Binds take more than 10 s after their decisions.
          description: Check the API server, and the provisioning of volumes.
      - alert: TopostreamBindsFailing
        expr: sum by (job, cause) (rate(topostream_bind_failures_total{cause!="fence"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Binds keep failing, by the cause {{ $labels.cause }}.
          description: The pods' FailedScheduling Events have the API server's words.
      - alert: TopostreamDevicesContested
        expr: sum by (job) (increase(topostream_bind_failures_total{cause="fence"}[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: The binder keeps finding that granted room is no longer there.
          description: Another scheduler may be binding onto these nodes. Run topostream audit.
      - alert: TopostreamGpusIdleWhilePodsWait
        expr: >-
          sum by (job) (topostream_gpus_allocated) / sum by (job) (topostream_gpus) < 0.8
          and sum by (job) (topostream_pending_pods) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Pods wait while more than a fifth of the GPUs is free.
          description: The page and topostream explain say what would let each start.
      - alert: TopostreamPolicyInvalid
        expr: topostream_policy_invalid == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy file cannot be used, so the last good policy is in force.
          description: The worker's log has the line and the cause. A worker that starts now would exit.
      - alert: TopostreamGangOverdue
        expr: sum by (job) (topostream_overdue_gangs) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A gang is half bound past its waiting time.
          description: Its running members hold GPUs that they may not be using. Run topostream explain on a waiting member.
      - alert: TopostreamFailedGpus
        # A device plugin that restarts has all its devices reported as unhealthy for a moment.
        expr: max by (job, node) (topostream_failed_gpus) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has unhealthy GPUs."
          description: No new pod gets them. topostream audit says whether a running pod has one.
      - alert: TopostreamWellPlannedLabelFalse
        expr: sum by (job) (increase(topostream_well_planned_broken_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: A node that is labelled well planned could not keep that promise.
          description: topostream audit names the node, and the pods that hold its NICs.
      - alert: TopostreamEvictionsRefused
        expr: sum by (job) (increase(topostream_evictions_total{result="failed"}[30m])) > 3
        labels: {severity: info}
        annotations:
          summary: The API server keeps refusing evictions.
          description: The binder's log names the pods. A disruption budget is the usual cause.
      - alert: TopostreamDeadLetters
        # A series begins at its first dead letter, which `increase` alone would miss.
        expr: >-
          increase(topostream_dead_letters_total[15m]) > 0
          or (topostream_dead_letters_total unless topostream_dead_letters_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: A record of {{ $labels.topic }} could not be used.
          description: Run topostream tail dead-letters to see why.
      - alert: TopostreamWrongQuota
        expr: sum by (job) (topostream_wrong_quotas) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A quota does not apply as it is written.
          description: Run topostream tail quota-status --from-beginning, and look for problems.
      - alert: TopostreamTeamWaitsWithinGuarantee
        expr: >-
          topostream_team_pending > 0
          and topostream_team_used + topostream_team_pending <= topostream_team_guarantee
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Pods of {{ $labels.team }} wait, although all that it asks for is within its guarantee.
          description: Run topostream explain on one. It may fit on no node, or the borrowers' pods may be protected.
