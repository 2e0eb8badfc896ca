{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $release := dict "podSelector" (dict "matchLabels" (include "isoline.selector" (list $ "") | fromYaml)) }}
{{- range $component := include "isoline.components" . | splitList " " }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "isoline.metadata" (list $ $component $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "isoline.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  {{- $ports := (include (printf "isoline.process.%s" $component) $ | fromYaml).ports }}
  {{- $browsers := ternary $policy.clients list (eq $component "topology") }}
  ingress:
    {{- with $ports.grpc }}
    - ports: [{port: {{ . }}}]
      {{- with $policy.clients }}
      from: {{ append . $release | toJson }}
      {{- end }}
    {{- end }}
    {{- /* No selector can name the API server. */}}
    {{- with $ports.admission }}
    - ports: [{port: {{ . }}}]
    {{- end }}
    {{- /* A rule with no peers would admit all. */}}
    {{- with concat $policy.scrapers $browsers }}
    - ports: [{port: {{ $ports.http }}}]
      from: {{ toJson . }}
    {{- end }}
  {{- with $policy.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- /* A policy sees the port of the pod, not of its Service. OpenShift's DNS pods listen on 5353. */}}
    - ports: [{port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]
      to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: openshift-dns}}}]
    - to: [{{ toJson $release }}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if include "isoline.hasPostgres" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "isoline.metadata" (list $ "postgres" "postgres") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "isoline.selector" (list $ "postgres") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 5432}]
      from:
        - podSelector:
            matchLabels:
              {{- include "isoline.selector" (list $ "topology") | nindent 14 }}
{{- end }}
{{- end }}
