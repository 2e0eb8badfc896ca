{{/* "policy", "webhook" or nothing. Values that were reused from an older release have no admission. */}}
{{- define "isoline.admission" -}}
{{- (.Values.admission).method | default "" -}}
{{- end }}

{{/* CEL: whether a new pod should have the gate. `isoline webhook` has the same rule, in internal/gate. */}}
{{- define "isoline.admission.wanted" -}}
{{- $controller := "object.metadata.?ownerReferences.orValue([]).filter(o, o.?controller.orValue(false))" -}}
{{- $kind := printf "%s.map(o, o.apiVersion.split('/')[0] + '/' + o.kind)" $controller -}}
object.metadata.?labels[?'isoline.dev/gate'].orValue('') != 'false' &&
object.spec.?nodeName.orValue('') == '' &&
!object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue() &&
object.spec.schedulerName in {{ toJson .Values.admission.schedulerNames }} &&
{{ $kind }}.all(kind,
  kind != 'apps/DaemonSet' && (
    kind in {{ .Files.Get "files/sized-owners.yaml" | fromYamlArray | toJson }} ||
    object.metadata.?annotations[?'isoline.dev/gang-size'].hasValue() ||
    object.metadata.?annotations[?'kueue.x-k8s.io/pod-group-total-count'].hasValue() ||
    object.metadata.?labels[?'scheduling.x-k8s.io/pod-group'].hasValue() ||
    {{- /* dyn passes a type check where pods lack the field. */}}
    has(dyn(object.spec).schedulingGroup)))
{{- end }}

{{/* The fields that a policy and a webhook have in common. They pick out the pods that need a change. */}}
{{- define "isoline.admission.invocation" -}}
# Letting a pod through would start a part of its gang, outside its domain.
failurePolicy: Fail
# A later webhook may replace the gates, or choose a node or another scheduler.
reinvocationPolicy: IfNeeded
matchConditions:
  - name: gate-is-missing-or-no-longer-wanted
    expression: |-
      ({{ include "isoline.admission.wanted" . | nindent 8 }}
      )
      ? !object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'isoline.dev/placement')
      : object.metadata.?annotations[?'isoline.dev/gated-by'].orValue('') == 'admission'
{{- end }}

{{- define "isoline.admission.namespaces" -}}
matchLabels: {isoline.dev/gate: "true"}
matchExpressions:
  - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ list "kube-system" .Release.Namespace | uniq | toJson }}}
{{- end }}

{{- define "isoline.admission.rules" -}}
[{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
{{- end }}

{{- define "isoline.admission.name" -}}
{{ include "isoline.name" . }}-gate.{{ .Release.Namespace }}
{{- end }}

{{/* `isoline release` finds what to delete by these labels. */}}
{{- define "isoline.admission.metadata" -}}
name: {{ include "isoline.admission.name" . }}
labels:
  {{- include "isoline.labels" (list . "admission") | nindent 2 }}
{{- end }}

{{/* Takes (list $ AUTHORITY), in PEM. Without one, cert-manager supplies it. */}}
{{- define "isoline.admission.webhook" -}}
{{- $ := first . -}}
{{- $authority := index . 1 -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "isoline.admission.metadata" $ | nindent 2 }}
  {{- if not $authority }}
  annotations:
    cert-manager.io/inject-ca-from: {{ $.Release.Namespace }}/{{ include "isoline.name" $ }}-webhook
  {{- end }}
webhooks:
  - name: gate.isoline.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 5
    clientConfig:
      service: {namespace: {{ quote $.Release.Namespace }}, name: {{ include "isoline.name" $ }}-webhook, path: /gate, port: 443}
      {{- with $authority }}
      caBundle: {{ b64enc . }}
      {{- end }}
    rules: {{ include "isoline.admission.rules" $ }}
    namespaceSelector:
      {{- include "isoline.admission.namespaces" $ | nindent 6 }}
    {{- include "isoline.admission.invocation" $ | nindent 4 }}
{{- end }}
