{{- if not .Values.secrets.WARMFRONT_REDIS }}
{{- $name := printf "%s-redis" (include "warmfront.name" .) }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "warmfront.redis" . | nindent 4 }}
spec:
  serviceName: {{ $name }}
  selector:
    matchLabels: {{- include "warmfront.redis" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "warmfront.redis" . | nindent 8 }}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: {{ .Values.redis.image }}
          command: [redis-server]
          args:
            - --dir
            - /data
            - --requirepass
            - $(REDIS_PASSWORD)
            - --maxmemory
            - {{ .Values.redis.maxmemory | quote }}
            - --maxmemory-policy
            - allkeys-lru
            - --save
            - {{ empty .Values.redis.storage | ternary "" "60 1" | quote }}
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {{ (include "warmfront.secrets" . | fromYaml).REDIS_PASSWORD | toJson }}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: redis}
          resources: {{ toJson .Values.redis.resources }}
          securityContext: {{- include "warmfront.confined" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
  {{- if not .Values.redis.storage }}
      volumes:
        - {name: data, emptyDir: {}}
  {{- else }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ .Values.redis.storage }}}
        {{- with .Values.redis.storageClass }}
        storageClassName: {{ . }}
        {{- end }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "warmfront.redis" . | nindent 4 }}
spec:
  selector: {{- include "warmfront.redis" . | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- end }}
