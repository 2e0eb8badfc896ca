{{- $name := include "isoline.name" . }}
{{- range $component := include "isoline.components" . | splitList " " }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "isoline.metadata" (list $ $component $component) | nindent 2 }}
automountServiceAccountToken: false
{{- if and (has $component (list "watcher" "writer")) (not $.Values.watcher.kubeconfigSecret) }}
{{- $role := printf "%s-%s.%s" $name $component $.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels:
    {{- include "isoline.labels" (list $ $component) | nindent 4 }}
rules:
  # Its UID identifies the cluster.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  {{- if eq $component "watcher" }}
  {{- range $group, $resources := $.Files.Get "files/watcher-rules.yaml" | fromYaml }}
  - {apiGroups: [{{ quote $group }}], resources: {{ toJson $resources }}, verbs: [list, watch]}
  {{- end }}
  # To confirm that a heartbeat is overdue.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # By name alone, since a Role would need Volcano's namespace to exist.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ base $.Values.cluster.volcanoConfigMap | quote }}], verbs: [list, watch]}
  {{- else if $.Values.write }}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [get, create]}
  {{- $rules := $.Files.Get "files/writer-rules.yaml" | fromYaml }}
  {{- range include "isoline.features" $ | fromJsonArray }}
  # {{ . }}
  {{- range get $rules . }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels:
    {{- include "isoline.labels" (list $ $component) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-{{ $component }}, namespace: {{ $.Release.Namespace | quote }}}
{{- range $resource, $object := dict "secrets" $.Values.cluster.ufmSecret "configmaps" $.Values.cluster.slurmConfigMap }}
{{- if and $object (eq $component "watcher") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $role }}.{{ $resource }}
  namespace: {{ dir $object | quote }}
  labels:
    {{- include "isoline.labels" (list $ $component) | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [{{ $resource }}], resourceNames: [{{ base $object | quote }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $role }}.{{ $resource }}
  namespace: {{ dir $object | quote }}
  labels:
    {{- include "isoline.labels" (list $ $component) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role }}.{{ $resource }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-{{ $component }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
