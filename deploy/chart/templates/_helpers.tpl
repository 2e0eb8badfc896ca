{{/* The start of every name. It leaves room for the longest suffix within 63 characters. */}}
{{- define "isoline.name" -}}
{{- $name := ternary .Release.Name (printf "%s-isoline" .Release.Name) (contains "isoline" .Release.Name) -}}
{{- if gt (len $name) 40 -}}
{{- $name = printf "%s-%s" (trunc 33 $name) (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- replace "." "-" $name -}}
{{- end }}

{{/* The parts that this release runs, as words for splitList or as a condition. */}}
{{- define "isoline.components" -}}
{{- get (dict "all" "topology watcher writer" "hub" "topology" "member" "watcher writer") .Values.mode -}}
{{- if eq (include "isoline.admission" .) "webhook" }} webhook{{ end -}}
{{- end }}

{{- define "isoline.hasService" -}}
{{- if ne .Values.mode "member" }}true{{ end -}}
{{- end }}

{{- define "isoline.hasAgents" -}}
{{- if ne .Values.mode "hub" }}true{{ end -}}
{{- end }}

{{- define "isoline.hasPostgres" -}}
{{- if and (include "isoline.hasService" .) (not .Values.database.secret) }}true{{ end -}}
{{- end }}

{{/* The features that may be written, with "all" spelled out, as a JSON list. It leaves out evictions. */}}
{{- define "isoline.features" -}}
{{- if has "all" .Values.write -}}
{{- $all := without (.Files.Get "files/writer-rules.yaml" | fromYaml | keys) "evictions" -}}
{{- without (concat $all .Values.write) "all" | uniq | sortAlpha | toJson -}}
{{- else -}}
{{- .Values.write | sortAlpha | toJson -}}
{{- end -}}
{{- end }}

{{/* The Secret with readers' tokens, if there is one. */}}
{{- define "isoline.readerTokens" -}}
{{- if .Values.tls.readerTokensSecret -}}
{{- .Values.tls.readerTokensSecret -}}
{{- else if eq .Values.tls.source "helm" -}}
{{- include "isoline.name" . }}-readers
{{- end -}}
{{- end }}

{{/* Takes (list $ COMPONENT). An empty component selects the whole release. */}}
{{- define "isoline.selector" -}}
app.kubernetes.io/name: isoline
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with index . 1 }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "isoline.labels" -}}
{{ include "isoline.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Takes (list $ COMPONENT SUFFIX). It ends with the labels, so that more may follow. */}}
{{- define "isoline.metadata" -}}
{{- $ := first . -}}
name: {{ compact (list (include "isoline.name" $) (index . 2)) | join "-" }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "isoline.labels" . | nindent 2 }}
{{- end }}

{{/* Takes a user id, or nil. With the next, it meets the restricted Pod Security Standard. */}}
{{- define "isoline.podSecurity" -}}
runAsNonRoot: true
seccompProfile: {type: RuntimeDefault}
{{- with . }}
runAsUser: {{ int . }}
runAsGroup: {{ int . }}
fsGroup: {{ int . }}
fsGroupChangePolicy: OnRootMismatch
{{- end }}
{{- end }}

{{- define "isoline.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* The certificates that the release needs, as JSON: holder → {identity} or {dnsNames, ipAddresses}. */}}
{{- define "isoline.certificates" -}}
{{- $name := include "isoline.name" . -}}
{{- $all := dict -}}
{{- if include "isoline.hasAgents" . -}}
  {{- range list "watcher" "writer" -}}
    {{- $_ := set $all . (dict "identity" (printf "isoline:%s:%s" . $.Values.cluster.name)) -}}
  {{- end -}}
{{- end -}}
{{- if include "isoline.hasService" . -}}
  {{- /* Loopback is for kubectl port-forward. */ -}}
  {{- $dns := list "localhost" $name (printf "%s.%s" $name .Release.Namespace) -}}
  {{- $ips := list "127.0.0.1" "::1" -}}
  {{- $services := list $name -}}
  {{- range .Values.estimator.clusters -}}
    {{- $services = append $services (printf "%s-estimator-%s" $name .) -}}
  {{- end -}}
  {{- range $services -}}
    {{- $host := printf "%s.%s.svc" . $.Release.Namespace -}}
    {{- $dns = concat $dns (list $host (printf "%s.%s" $host $.Values.clusterDomain)) -}}
  {{- end -}}
  {{- range .Values.tls.hosts -}}
    {{- if regexMatch "^[0-9.]+$|:" . }}{{ $ips = append $ips . }}{{ else }}{{ $dns = append $dns . }}{{ end -}}
  {{- end -}}
  {{- $_ := set $all "topology" (dict "dnsNames" (uniq $dns) "ipAddresses" (uniq $ips)) -}}
  {{- $_ := set $all "operator" (dict "identity" "isoline:operator:admin") -}}
{{- end -}}
{{- if eq (include "isoline.admission" .) "webhook" -}}
  {{- $_ := set $all "webhook" (dict "dnsNames" (list (printf "%s-webhook.%s.svc" $name .Release.Namespace))) -}}
{{- end -}}
{{- toJson $all -}}
{{- end }}

{{/* Nine tenths of a memory limit, in bytes. The rest is for memory that Go's runtime does not count. */}}
{{- define "isoline.goMemoryLimit" -}}
{{- $suffix := regexFind "[a-zA-Z]*$" (toString .) }}
{{- $units := dict "" 1 "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "E" 1e18 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 "Pi" 1125899906842624 "Ei" 1152921504606846976 }}
{{- mulf (trimSuffix $suffix (toString .)) (get $units $suffix) 0.9 | int64 | default "off" }}
{{- end }}
