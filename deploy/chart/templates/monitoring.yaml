{{- if .Values.monitoring.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "isoline.metadata" (list $ "metrics" "metrics") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "isoline.selector" (list $ "") | nindent 4 }}
  ports:
    - {name: http, port: 7601, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "isoline.metadata" (list $ "metrics" "") | nindent 2 }}
    {{- with .Values.monitoring.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "isoline.selector" (list $ "metrics") | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.monitoring.serviceMonitor.interval }}
      # The label `cluster` names the cluster that a series is about, not where it was scraped.
      honorLabels: true
{{- end }}
{{- if .Values.monitoring.alerts.enabled }}
{{- $scope := printf `namespace="%s",job="%s-metrics"` .Release.Namespace (include "isoline.name" .) }}
{{- $groups := .Files.Get "files/alerts.yaml" | replace "$scope" $scope | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "isoline.metadata" (list $ "metrics" "") | nindent 2 }}
    {{- with .Values.monitoring.alerts.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: isoline
      rules:
        {{- toYaml $groups.processes | nindent 8 }}
        {{- if include "isoline.hasService" . }}
        {{- toYaml $groups.service | nindent 8 }}
        {{- end }}
{{- end }}
{{- if .Values.monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "isoline.metadata" (list $ "metrics" "dashboard") | nindent 2 }}
    {{- with .Values.monitoring.dashboard.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  isoline.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
