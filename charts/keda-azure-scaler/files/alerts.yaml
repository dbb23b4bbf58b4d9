groups:
  - name: keda-azure-scaler
    rules:
      - alert: KedaAzureScalerDown
        expr: absent(keda_azure_scaler_answering{OURS} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica answers KEDA, so no new Job starts. KEDA still shows the ScaledJobs as ready.
      - alert: KedaAzureScalerNotPolled
        expr: keda_azure_scaler_silent{OURS} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "KEDA's calls for {{ $labels.scaledjob_namespace }}/{{ $labels.scaledjob }} do not arrive. If a node of the scaler was just lost, KEDA hangs on its old connection for about 15 minutes: restart KEDA's operator. Otherwise check scalerAddress, TLS and the NetworkPolicy."
      - alert: KedaAzureScalerTriggerFailing
        expr: keda_azure_scaler_failing{OURS} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A trigger of {{ $labels.scaledjob_namespace }}/{{ $labels.scaledjob }} fails. explain gives the error."
      - alert: KedaAzureScalerBuildWaiting
        expr: keda_azure_scaler_oldest_item_age_seconds{OURS} > BUILD_WAIT
        labels: {severity: warning}
        annotations:
          summary: "A build has waited {{ $value | humanizeDuration }} for {{ $labels.scaledjob_namespace }}/{{ $labels.scaledjob }}."
      - alert: KedaAzureScalerBuildUnmatched
        expr: keda_azure_scaler_unmatched_jobs{OURS} > 0
        for: BUILD_WAITs
        labels: {severity: warning}
        annotations:
          summary: "Builds in the pool {{ $labels.pool }} match no ScaledJob. explain gives the demand."
      - alert: KedaAzureScalerBacklogStays
        # There are messages, and at no time in the period were there fewer than at its start.
        expr: >-
          keda_azure_scaler_backlog_messages{OURS} > 0
          and min_over_time(keda_azure_scaler_backlog_messages{OURS}[BACKLOG_PERIOD])
          >= (keda_azure_scaler_backlog_messages{OURS} offset BACKLOG_PERIOD > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The Service Bus backlog of {{ $labels.scaledjob_namespace }}/{{ $labels.scaledjob }} does not shrink, and has {{ $value }} messages. Its workers may hang, be unable to receive, or be too few. Run explain, and read a worker's log."
      - alert: KedaAzureScalerJobsNotStarting
        expr: keda_azure_scaler_strikes{OURS} > 0 or ignoring (state) keda_azure_scaler_jobs{OURS,state="stuck"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Jobs of {{ $labels.scaledjob_namespace }}/{{ $labels.scaledjob }} are stuck or fail to start."
      - alert: KedaAzureScalerBuildLost
        expr: increase(keda_azure_scaler_lost_builds_total{OURS}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "An agent of {{ $labels.scaledjob_namespace }}/{{ $labels.scaledjob }} died under its build, which Azure does not queue again. The ScaledJob's events name the build, the pod and the cause."
      - alert: KedaAzureScalerAgentsNotRegistering
        expr: keda_azure_scaler_unregistered_pods{OURS} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pods of {{ $labels.scaledjob_namespace }}/{{ $labels.scaledjob }} run or exit without an agent coming online. explain names one. Read its log; the agent's token may have expired."
      - alert: KedaAzureScalerThrottled
        expr: rate(keda_azure_scaler_upstream_throttled_total{OURS}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.upstream }} keeps asking for fewer requests. Raise refreshSeconds."
      - alert: KedaAzureScalerStateProblem
        expr: keda_azure_scaler_state_problem{OURS} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The stored state cannot be read or saved. explain gives the reason.
      - alert: KedaAzureScalerNamespaceProblem
        expr: keda_azure_scaler_namespace_problem{OURS} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The namespace {{ $labels.scaledjob_namespace }} cannot be watched. Its ScaledJobs, and every budget that it may use, get no new Job. Restore its Role, or take it out of the chart's namespaces."
      - alert: KedaAzureScalerClientCertificateEnding
        expr: keda_azure_scaler_client_certificate_end_timestamp_seconds{OURS} - time() < 14 * 86400
        labels: {severity: critical}
        annotations:
          summary: KEDA's client certificate expires within 14 days, and all scaling stops when it does. KEDA keeps using the old certificate after a renewal, so renew it and then restart KEDA's operator.
