{{- /*
Everything here is looked up before it is made, so an upgrade keeps it. A certificate is
issued again when what it should say has changed, or when half of its life is over.
*/ -}}
{{- if and (eq .Values.tls.source "helm") (include "isoline.hasService" .) }}
{{- $name := include "isoline.name" . }}
{{- $ca := dict }}
{{- with (lookup "v1" "Secret" .Release.Namespace (printf "%s-ca" $name)).data }}
  {{- $ca = buildCustomCert (get . "tls.crt") (get . "tls.key") }}
{{- else }}
  {{- $ca = genCAWithKey (printf "Isoline CA %s" (randAlphaNum 8)) 7300 (genPrivateKey "ecdsa") }}
{{- end }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "isoline.metadata" (list $ "" "ca") | nindent 2 }}
  annotations:
    # Members' certificates depend on it.
    helm.sh/resource-policy: keep
data:
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}

{{- range $holder, $want := include "isoline.certificates" . | fromJson }}
{{- $days := int $.Values.tls.days }}
{{- $request := list $want $days $ca.Cert | toJson | sha256sum }}
{{- $old := lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s-tls" $name $holder) }}
{{- $renew := dig "metadata" "annotations" "isoline.dev/renew-after" "" $old }}
{{- $data := $old.data }}
{{- if or (ne $request (dig "metadata" "annotations" "isoline.dev/request" "" $old)) (le $renew (dateInZone "2006-01-02T15:04:05Z" now "UTC")) }}
  {{- $cert := genSignedCertWithKey ($want.identity | default (printf "Isoline %s service" $holder)) ($want.ipAddresses | default list) ($want.dnsNames | default list) $days $ca (genPrivateKey "ecdsa") }}
  {{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) }}
  {{- $renew = dateInZone "2006-01-02T15:04:05Z" (now | dateModify (printf "%dh" (mul $days 12))) "UTC" }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "isoline.metadata" (list $ $holder (printf "%s-tls" $holder)) | nindent 2 }}
  annotations:
    isoline.dev/request: {{ quote $request }}
    isoline.dev/renew-after: {{ quote $renew }}
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}

{{- if eq (include "isoline.admission" .) "webhook" }}
---
{{ include "isoline.admission.webhook" (list $ $ca.Cert) }}
{{- end }}

{{- if not .Values.tls.readerTokensSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "isoline.metadata" (list $ "topology" "readers") | nindent 2 }}
data:
  {{- $old := lookup "v1" "Secret" .Release.Namespace (printf "%s-readers" $name) }}
  tokens: {{ dig "data" "tokens" (printf "isoline_%s\n" (randAlphaNum 32) | b64enc) $old | quote }}
{{- end }}
{{- end }}
