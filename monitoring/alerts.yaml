# Prometheus alert rules. Add this file to `rule_files`; docs/telemetry.md describes the metrics.
groups:
  - name: resilience_grpc
    rules:
      - alert: ResilienceCallsFailing
        # One failure of a quiet method is a high share, so at least five are needed.
        expr: |
          sum by (job, rpc_method) (rate(resilience_calls_total{resilience_side="client", resilience_outcome=~"error|timeout|rejected|short_circuited"}[5m]))
            / sum by (job, rpc_method) (rate(resilience_calls_total{resilience_side="client"}[5m])) > 0.05
          and
          sum by (job, rpc_method) (increase(resilience_calls_total{resilience_side="client", resilience_outcome=~"error|timeout|rejected|short_circuited"}[5m])) >= 5
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls from {{ $labels.job }} to {{ $labels.rpc_method }} fail"

      - alert: ResilienceBreakerOpen
        # Half-open counts too: while a dependency hangs, so does each probe.
        expr: |
          1 - avg by (job, resilience_name, resilience_target) (avg_over_time(resilience_circuit_breaker_state{resilience_state="closed", resilience_mode="enforce"}[2m])) > 0.5
        labels: {severity: page}
        annotations:
          summary: "The breaker for {{ $labels.resilience_name }} is open in most processes of {{ $labels.job }}"

      - alert: ResilienceCallsStuck
        expr: |
          sum by (job, resilience_side, rpc_method) (resilience_calls_stuck) >= 5
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $value }} calls of {{ $labels.rpc_method }} are stuck in {{ $labels.job }}"

      - alert: ResilienceShedding
        expr: |
          sum by (job) (rate(resilience_shed_total[5m])) > 0
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.job }} is shedding load, and needs capacity"

      - alert: ResilienceReplicasOut
        expr: |
          sum by (job, resilience_target) (resilience_replicas{resilience_state!="serving"})
            / sum by (job, resilience_target) (resilience_replicas) >= 1 / 3
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the replicas that {{ $labels.job }} calls are ejected or unreachable"

      - alert: ResilienceRetryBudgetSpent
        expr: |
          sum by (job, rpc_method) (rate(resilience_retries_suppressed_total{resilience_reason="budget"}[5m])) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.job }} has no retries left for {{ $labels.rpc_method }}"

      - alert: ResiliencePolicyStale
        expr: |
          max by (job, instance) (resilience_policy_stale) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} cannot load its policy file, and runs an older policy"

      - alert: ResilienceFaultsInjected
        expr: |
          sum by (job, rpc_method) (rate(resilience_faults_total[5m])) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.job }} has been injecting faults into {{ $labels.rpc_method }} for an hour"
