{{- if include "isoline.hasService" . }}
apiVersion: v1
kind: Service
metadata:
  {{- include "isoline.metadata" (list $ "topology" "") | nindent 2 }}
spec:
  selector:
    {{- include "isoline.selector" (list $ "topology") | nindent 4 }}
  # A mesh must pass the bytes through, since Isoline checks its callers' certificates itself.
  ports:
    - {name: grpc, port: 7600, targetPort: grpc, appProtocol: tcp}
    - {name: http, port: 7601, targetPort: http, appProtocol: tcp}
{{- if .Values.expose.type }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "isoline.metadata" (list $ "topology" "external") | nindent 2 }}
  annotations: {{ toJson .Values.expose.annotations }}
spec:
  type: {{ .Values.expose.type }}
  {{- with .Values.expose.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector:
    {{- include "isoline.selector" (list $ "topology") | nindent 4 }}
  ports:
    - {name: grpc, port: 7600, targetPort: grpc, appProtocol: tcp}
{{- end }}
{{- range .Values.estimator.clusters }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "isoline.metadata" (list $ "topology" (printf "estimator-%s" .)) | nindent 2 }}
spec:
  selector:
    {{- include "isoline.selector" (list $ "topology") | nindent 4 }}
  ports:
    - {name: grpc, port: 10352, targetPort: grpc, appProtocol: tcp}
{{- end }}
{{- end }}
