{{- /* Refuses values that the schema allows one by one, but that cannot work together. */ -}}
{{- if eq .Values.mode "member" }}
  {{- if not .Values.hub.addresses }}
    {{- fail "a member needs hub.addresses, such as {isoline.example.com:7600}" }}
  {{- end }}
  {{- if or (eq .Values.tls.source "helm") (and (eq .Values.tls.source "cert-manager") (not .Values.tls.issuerRef)) }}
    {{- fail "a member's certificates must come from the hub's authority: set tls.source=secrets, or give cert-manager a tls.issuerRef" }}
  {{- end }}
{{- else if .Values.hub.addresses }}
  {{- fail "hub.addresses is for mode=member; this release would run a service of its own" }}
{{- end }}
{{- if and (eq .Values.mode "hub") .Values.write }}
  {{- fail "a hub has no writer: set write in each member, or use mode=all" }}
{{- end }}
{{- if and (has "evictions" .Values.write) (not (include "isoline.features" . | fromJsonArray | has "gangs")) }}
  {{- fail "evictions needs gangs in write, or pods would be evicted for gangs that are never released" }}
{{- end }}
{{- if ne (empty .Values.watcher.kubeconfigSecret) (empty .Values.writer.kubeconfigSecret) }}
  {{- fail "set watcher.kubeconfigSecret and writer.kubeconfigSecret together, so that both reach the same cluster" }}
{{- end }}
{{- if and .Values.tls.issuerRef (ne .Values.tls.source "cert-manager") }}
  {{- fail "tls.issuerRef needs tls.source=cert-manager" }}
{{- end }}
{{- if and .Values.estimator.clusters (not .Values.estimator.caSecret) }}
  {{- fail "estimator.clusters needs estimator.caSecret, or karmada-scheduler would be refused" }}
{{- end }}
{{- if and .Values.monitoring.alerts.enabled (not .Values.monitoring.serviceMonitor.enabled) }}
  {{- fail "monitoring.alerts needs monitoring.serviceMonitor, whose series the alerts select" }}
{{- end }}
{{- if include "isoline.admission" . }}
  {{- if not (include "isoline.features" . | fromJsonArray | has "gangs") }}
    {{- fail "admission.method needs gangs in write, or the pods that it gates would wait for ever" }}
  {{- end }}
  {{- if .Values.watcher.kubeconfigSecret }}
    {{- fail "admission.method would gate the pods of this cluster, but with a kubeconfigSecret the writer serves another" }}
  {{- end }}
  {{- if not .Values.admission.schedulerNames }}
    {{- fail "admission.method needs admission.schedulerNames; upgrade with --reset-then-reuse-values to get the chart's new defaults" }}
  {{- end }}
{{- end }}
{{- if and (.Values.webhook).caBundle (eq .Values.tls.source "helm") }}
  {{- fail "webhook.caBundle is not used with tls.source=helm, where the chart has its own authority" }}
{{- end }}
