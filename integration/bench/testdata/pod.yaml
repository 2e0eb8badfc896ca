# A running pod as an API server keeps it, less its managed fields.
apiVersion: v1
kind: Pod
metadata:
  name: model
  namespace: default
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9090"
    checksum/config: 5d41402abc4b2a76b9719d911017c5925d41402abc4b2a76b9719d911017c592
spec:
  schedulerName: default-scheduler
  serviceAccountName: default
  restartPolicy: Always
  dnsPolicy: ClusterFirst
  terminationGracePeriodSeconds: 30
  nodeSelector: {kubernetes.io/os: linux}
  securityContext: {runAsNonRoot: true, fsGroup: 65532}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  containers:
    - name: main
      image: registry.example/platform/inference-server:2.14.1
      imagePullPolicy: IfNotPresent
      args: [--config=/etc/server/config.yaml, --port=8080, --metrics-port=9090, --log-format=json]
      ports: [{name: http, containerPort: 8080, protocol: TCP}, {name: metrics, containerPort: 9090, protocol: TCP}]
      env:
        - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
        - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
        - {name: MODEL_STORE, value: "s3://models/production"}
        - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://collector.monitoring.svc:4317"}
        - {name: API_TOKEN, valueFrom: {secretKeyRef: {name: server, key: token}}}
      readinessProbe: {httpGet: {path: /ready, port: http, scheme: HTTP}, periodSeconds: 10}
      livenessProbe: {httpGet: {path: /live, port: http, scheme: HTTP}, periodSeconds: 10}
      securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      volumeMounts:
        - {name: config, mountPath: /etc/server}
        - {name: kube-api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  volumes:
    - {name: config, configMap: {name: server}}
    - name: kube-api-access
      projected:
        sources:
          - serviceAccountToken: {path: token, expirationSeconds: 3607}
          - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
          - downwardAPI: {items: [{path: namespace, fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}]}
status:
  phase: Running
  hostIP: 192.0.2.10
  podIP: 192.0.2.20
  startTime: "2026-01-01T00:00:00Z"
  conditions:
    - {type: PodScheduled, status: "True", lastTransitionTime: "2026-01-01T00:00:00Z"}
    - {type: PodReadyToStartContainers, status: "True", lastTransitionTime: "2026-01-01T00:00:02Z"}
    - {type: Initialized, status: "True", lastTransitionTime: "2026-01-01T00:00:00Z"}
    - {type: ContainersReady, status: "True", lastTransitionTime: "2026-01-01T00:00:09Z"}
    - {type: Ready, status: "True", lastTransitionTime: "2026-01-01T00:00:09Z"}
  containerStatuses:
    - name: main
      ready: true
      started: true
      restartCount: 0
      image: registry.example/platform/inference-server:2.14.1
      imageID: registry.example/platform/inference-server@sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
      containerID: containerd://60303ae22b998861bce3b28f33eec1be758a213c86c93c076dbe9f558c11c752
      state: {running: {startedAt: "2026-01-01T00:00:02Z"}}
