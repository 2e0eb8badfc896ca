# The chart replaces $scope with the labels of the release's scrape job.
processes:
  - alert: IsolineProcessDown
    expr: up{$scope} == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.pod }} does not answer"
      description: Read its log. An agent exits if the service refuses its certificate or its cluster.
  - alert: IsolineCertificateExpiring
    expr: isoline_certificate_expiry_timestamp_seconds{$scope} - time() < 7 * 86400
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "The certificate of {{ $labels.pod }} ends within a week"
      description: Renew it with `helm upgrade`, cert-manager or `isoline certs`. No restart is needed.

# Every replica reports every cluster.
service:
  - alert: IsolineNoClusters
    expr: absent(isoline_cluster_revision{$scope})
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Isoline reports no cluster, so its other alerts are blind
      description: No replica is up and loaded, or no watcher has ever connected. Check the database first.
  - alert: IsolineClusterStale
    expr: max by (cluster) (isoline_cluster_stale{$scope}) == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Isoline's facts about {{ $labels.cluster }} are out of date"
      description: What depends on them is not written. `isoline status` names the kind and the cause.
  - alert: IsolineWriterAbsent
    expr: max by (cluster) (isoline_cluster_agent_connected{$scope,role="writer"}) == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.cluster }} has no writer"
      description: Nothing is written there, so new nodes and gated pods may wait. Read the writer's log.
  - alert: IsolineWritesFailing
    expr: max by (cluster) (isoline_cluster_failing_writes{$scope}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.cluster }} refuses {{ $value }} of Isoline's writes"
      description: They are being retried. `isoline status` shows each with the API server's reason.
  - alert: IsolineBrakeEngaged
    expr: max by (cluster, feature) (isoline_cluster_brake_engaged{$scope}) == 1
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: "A large change to {{ $labels.feature }} in {{ $labels.cluster }} waits for approval"
      description: Read `isoline diff`. Undo the cause, or run `isoline cluster approve`.
  - alert: IsolinePodsStranded
    expr: max by (cluster) (isoline_cluster_stranded_pods{$scope}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} pods in {{ $labels.cluster }} cannot run on the nodes that they are pinned to"
      description: A pin cannot be moved. `isoline status` names the pods; delete them, so that their owner makes new ones.
  - alert: IsolineGangsPartlyBound
    expr: max by (cluster) (isoline_cluster_partly_bound_gangs{$scope}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} gangs in {{ $labels.cluster }} keep capacity and cannot be completed"
      description: "`isoline status` names them. Delete all of a gang's pods, so that it starts again elsewhere."
