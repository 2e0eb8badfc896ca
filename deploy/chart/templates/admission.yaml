{{- if eq (include "isoline.admission" .) "policy" }}
{{- $version := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
  {{- if $.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" .) }}{{ $version = . }}{{ end }}
{{- end }}
{{- if not $version }}
  {{- fail "this cluster does not serve MutatingAdmissionPolicy: set admission.method=webhook. With `helm template`, give --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}
{{- end }}
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  {{- include "isoline.admission.metadata" . | nindent 2 }}
spec:
  matchConstraints:
    resourceRules: {{ include "isoline.admission.rules" . }}
    namespaceSelector:
      {{- include "isoline.admission.namespaces" . | nindent 6 }}
  {{- include "isoline.admission.invocation" . | nindent 2 }}
  variables:
    - name: wanted
      expression: |-
        {{- include "isoline.admission.wanted" . | nindent 8 }}
    - name: gates
      expression: object.spec.?schedulingGates.orValue([]).map(g, string(g.name))
  mutations:
    # The same patch as `isoline webhook` makes.
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          variables.wanted
          ? [
              size(variables.gates) > 0
              ? JSONPatch{op: 'add', path: '/spec/schedulingGates/-', value: {'name': 'isoline.dev/placement'}}
              : JSONPatch{op: 'add', path: '/spec/schedulingGates', value: [{'name': 'isoline.dev/placement'}]},
              size(object.metadata.?annotations.orValue({})) > 0
              ? JSONPatch{op: 'add', path: '/metadata/annotations/isoline.dev~1gated-by', value: 'admission'}
              : JSONPatch{op: 'add', path: '/metadata/annotations', value: {'isoline.dev/gated-by': 'admission'}}
            ]
          : [JSONPatch{op: 'remove', path: '/metadata/annotations/isoline.dev~1gated-by'}] +
            [variables.gates.indexOf('isoline.dev/placement')].filter(i, i >= 0)
              .map(i, JSONPatch{op: 'remove', path: '/spec/schedulingGates/' + string(i)})
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- include "isoline.admission.metadata" . | nindent 2 }}
spec:
  policyName: {{ include "isoline.admission.name" . }}
{{- end }}

{{- if eq (include "isoline.admission" .) "webhook" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "isoline.metadata" (list $ "webhook" "webhook") | nindent 2 }}
spec:
  selector:
    {{- include "isoline.selector" (list $ "webhook") | nindent 4 }}
  ports:
    - {name: admission, port: 443, targetPort: admission, appProtocol: tcp}
{{- /* With the source helm, the configuration is in tls-helm.yaml, which knows the authority. */}}
{{- if ne .Values.tls.source "helm" }}
{{- $authority := .Values.webhook.caBundle }}
{{- if and (not $authority) (eq .Values.tls.source "secrets") }}
  {{- $secret := printf "%s-webhook-tls" (include "isoline.name" .) }}
  {{- $authority = lookup "v1" "Secret" .Release.Namespace $secret | dig "data" "ca.crt" "" | b64dec }}
  {{- if not $authority }}
    {{- fail (printf "the API server needs the webhook's authority: make the Secret %s with a ca.crt first, or set webhook.caBundle" $secret) }}
  {{- end }}
{{- end }}
---
{{ include "isoline.admission.webhook" (list $ $authority) }}
{{- end }}
{{- end }}
