{{- if include "isoline.hasPostgres" . }}
{{- $name := printf "%s-postgres" (include "isoline.name" .) }}
{{- $password := dig "data" "password" "" (lookup "v1" "Secret" .Release.Namespace $name) | b64dec | default (randAlphaNum 32) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "isoline.metadata" (list $ "postgres" "postgres") | nindent 2 }}
  annotations:
    # The volume outlives the release, and holds this password.
    helm.sh/resource-policy: keep
data:
  password: {{ b64enc $password }}
  uri: {{ printf "postgres://isoline:%s@%s.%s.svc:5432/isoline?sslmode=disable" $password $name .Release.Namespace | b64enc }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "isoline.metadata" (list $ "postgres" "postgres") | nindent 2 }}
spec:
  selector:
    {{- include "isoline.selector" (list $ "postgres") | nindent 4 }}
  ports:
    - {name: postgres, port: 5432, targetPort: postgres}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "isoline.metadata" (list $ "postgres" "postgres") | nindent 2 }}
spec:
  serviceName: {{ $name }}
  replicas: 1
  selector:
    matchLabels:
      {{- include "isoline.selector" (list $ "postgres") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "isoline.labels" (list $ "postgres") | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        {{- include "isoline.podSecurity" (and .Values.pods.user 999) | nindent 8 }}
      {{- range $key, $value := pick .Values.pods "priorityClassName" "nodeSelector" "tolerations" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: postgres
          image: {{ .Values.database.bundled.image | quote }}
          env:
            - {name: POSTGRES_USER, value: isoline}
            - {name: POSTGRES_DB, value: isoline}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ $name }}, key: password}
            # A folder below the volume's root, since Postgres must own it.
            - {name: PGDATA, value: /data/postgres}
          ports:
            - {name: postgres, containerPort: 5432}
          readinessProbe:
            exec:
              # Over TCP, which is closed while the image sets the database up.
              command: [pg_isready, --host=127.0.0.1, --username=isoline]
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.database.bundled.resources | nindent 12 }}
          securityContext:
            {{- include "isoline.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: sockets, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: sockets, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.database.bundled.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.database.bundled.size | quote }}}
{{- end }}
