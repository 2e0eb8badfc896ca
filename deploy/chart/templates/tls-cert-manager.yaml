{{- if eq .Values.tls.source "cert-manager" }}
{{- $name := include "isoline.name" . }}
{{- if not .Values.tls.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "isoline.metadata" (list $ "" "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "isoline.metadata" (list $ "" "ca") | nindent 2 }}
spec:
  isCA: true
  commonName: Isoline CA
  secretName: {{ $name }}-ca
  duration: 175200h
  # A new key would void every member's certificates.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "isoline.metadata" (list $ "" "ca") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-ca}
{{- end }}
{{- range $holder, $want := include "isoline.certificates" . | fromJson }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "isoline.metadata" (list $ $holder $holder) | nindent 2 }}
spec:
  secretName: {{ $name }}-{{ $holder }}-tls
  duration: {{ mul $.Values.tls.days 24 }}h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ $.Values.tls.issuerRef | default (dict "name" (printf "%s-ca" $name)) | toJson }}
  {{- if $want.identity }}
  usages: [digital signature, client auth]
  uris: [{{ quote $want.identity }}]
  {{- else }}
  usages: [digital signature, server auth]
  {{- toYaml $want | nindent 2 }}
  {{- end }}
{{- end }}
{{- end }}
