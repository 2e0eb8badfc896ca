{{- $name := include "isoline.name" . }}
{{- range $component := include "isoline.components" . | splitList " " }}
{{- $own := get $.Values $component }}
{{- $process := include (printf "isoline.process.%s" $component) $ | fromYaml }}
{{- with $process.Error }}{{ fail . }}{{ end }}
{{- $secrets := set ($process.secrets | default dict) "tls" (dict "name" (printf "%s-%s-tls" $name $component)) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "isoline.metadata" (list $ $component $component) | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "isoline.selector" (list $ $component) | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "isoline.labels" (list $ $component) | fromYaml) $.Values.pods.labels | toYaml | nindent 8 }}
      {{- with $.Values.pods.annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}-{{ $component }}
      automountServiceAccountToken: {{ and (has $component (list "watcher" "writer")) (not $own.kubeconfigSecret) }}
      # A Service's variables begin with ISOLINE_, as those of flags do.
      enableServiceLinks: false
      securityContext:
        {{- include "isoline.podSecurity" $.Values.pods.user | nindent 8 }}
      {{- range $key, $value := pick $.Values.pods "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "isoline.selector" (list $ $component) | nindent 14 }}
        {{- end }}
      containers:
        - name: {{ $component }}
          {{- with $.Values.image }}
          image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - {{ $component }}
            - --http=:{{ $process.ports.http }}
            - --tls-dir=/etc/isoline/tls
            - --log-format={{ $.Values.pods.logFormat }}
            - --log-level={{ $.Values.pods.logLevel }}
            {{- concat $process.args $own.extraArgs | toYaml | nindent 12 }}
          env:
            {{- with (($own.resources).limits).memory }}
            - name: GOMEMLIMIT
              value: {{ include "isoline.goMemoryLimit" . | quote }}
            {{- end }}
            {{- with concat ($process.env | default list) $.Values.pods.env $own.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- range $port, $number := $process.ports }}
            - {name: {{ $port }}, containerPort: {{ $number }}}
            {{- end }}
          {{- /* A replica joins the Service once it has loaded every cluster. It stays there while
          Postgres is down, to answer from memory. Loading may wait a day for the database. */}}
          {{- if eq $component "topology" }}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 43200
          {{- end }}
          readinessProbe:
            httpGet: {path: {{ ternary "/healthz" "/readyz" (eq $component "topology") }}, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          {{- if eq $component "webhook" }}
          # The API server goes on calling a pod for a moment after it has left the Service.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          {{- end }}
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          securityContext:
            {{- include "isoline.containerSecurity" $ | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- range $folder, $_ := $secrets }}
            - {name: {{ $folder }}, mountPath: /etc/isoline/{{ $folder }}, readOnly: true}
            {{- end }}
            {{- with $own.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- range $folder, $secret := $secrets }}
        - name: {{ $folder }}
          secret:
            secretName: {{ $secret.name | quote }}
            {{- with $secret.items }}
            items:
              {{- range . }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
            {{- end }}
        {{- end }}
        {{- with $own.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "isoline.metadata" (list $ $component $component) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "isoline.selector" (list $ $component) | nindent 6 }}
{{- end }}
