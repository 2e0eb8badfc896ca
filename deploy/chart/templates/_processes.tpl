{{/*
What sets each process apart, as YAML: args, env, ports by name, and secrets. Each of the
secrets is mounted at /etc/isoline/KEY; one that lists items shows only those.
*/}}

{{- define "isoline.process.topology" -}}
ports: {grpc: 7600, http: 7601}
args:
  - --listen=:7600
  - --retention={{ .Values.database.retention }}
  {{- if include "isoline.readerTokens" . }}
  - --reader-tokens=/etc/isoline/readers/tokens
  {{- end }}
  {{- if .Values.estimator.caSecret }}
  - --karmada-ca=/etc/isoline/karmada/ca.crt
  {{- end }}
env:
  - name: ISOLINE_DATABASE_URL
    valueFrom:
      secretKeyRef:
        {{- if .Values.database.secret }}
        name: {{ .Values.database.secret | quote }}
        key: {{ .Values.database.key | quote }}
        {{- else }}
        name: {{ include "isoline.name" . }}-postgres
        key: uri
        {{- end }}
secrets:
  {{- with include "isoline.readerTokens" . }}
  readers: {name: {{ quote . }}, items: [tokens]}
  {{- end }}
  {{- with .Values.estimator.caSecret }}
  karmada: {name: {{ quote . }}, items: [ca.crt]}
  {{- end }}
{{- end }}

{{- define "isoline.process.watcher" -}}
ports: {http: 7602}
args:
  {{- include "isoline.agentArgs" . | nindent 2 }}
  - --volcano-configmap={{ .Values.cluster.volcanoConfigMap }}
  {{- with .Values.cluster.slurmConfigMap }}
  - --slurm-configmap={{ . }}
  {{- end }}
  {{- with .Values.cluster.levels }}
  - {{ printf "--levels=%s" (join "," .) | quote }}
  {{- end }}
  {{- with .Values.cluster.accelerators }}
  - {{ printf "--accelerators=%s" (join "," .) | quote }}
  {{- end }}
  {{- if .Values.cluster.publishCliques }}
  - --publish-cliques
  {{- end }}
  {{- $labels := list }}
  {{- range $key, $value := .Values.cluster.labels }}
    {{- $labels = append $labels (printf "%s=%s" $key $value) }}
  {{- end }}
  {{- with $labels }}
  - {{ printf "--cluster-labels=%s" (join "," .) | quote }}
  {{- end }}
secrets:
  {{- with .Values.watcher.kubeconfigSecret }}
  kube: {name: {{ quote . }}}
  {{- end }}
{{- end }}

{{- define "isoline.process.writer" -}}
ports: {http: 7603}
args:
  {{- include "isoline.agentArgs" . | nindent 2 }}
  {{- with include "isoline.features" . | fromJsonArray }}
  - --write={{ join "," . }}
  {{- end }}
secrets:
  {{- with .Values.writer.kubeconfigSecret }}
  kube: {name: {{ quote . }}}
  {{- end }}
{{- end }}

{{- define "isoline.process.webhook" -}}
ports: {admission: {{ .Values.webhook.port }}, http: 7604}
args:
  - --listen=:{{ .Values.webhook.port }}
  - --scheduler-names={{ join "," .Values.admission.schedulerNames }}
{{- end }}

{{- define "isoline.agentArgs" -}}
- --cluster={{ .Values.cluster.name }}
{{- if include "isoline.hasService" . }}
- --server={{ include "isoline.name" . }}.{{ .Release.Namespace }}.svc:7600
{{- else }}
- {{ printf "--server=%s" (join "," .Values.hub.addresses) | quote }}
{{- with .Values.hub.serverName }}
- {{ printf "--tls-server-name=%s" . | quote }}
{{- end }}
{{- end }}
{{- if .Values.watcher.kubeconfigSecret }}
- --kubeconfig=/etc/isoline/kube/kubeconfig
{{- end }}
{{- end }}
