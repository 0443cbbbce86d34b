{{- $name := include "warmfront.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "warmfront.gateway" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "warmfront.gateway" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "warmfront.gateway" . | nindent 8 }}
      annotations:
        checksum/settings: {{ include "warmfront.settings" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      # timeouts.drain, with time for preStop and the lame duck.
      terminationGracePeriodSeconds: {{ add (dig "timeouts" "drain" 60 .Values.settings) 15 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "warmfront.gateway" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: warmfront
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [warmfront, serve, --config, /etc/warmfront/warmfront.yaml]
          env:
            - {name: WARMFRONT_HOST, value: 0.0.0.0}
            - {name: WARMFRONT_PORT, value: "8400"}
            - {name: WARMFRONT_STATE_DIR, value: /var/lib/warmfront}
            {{- range $variable, $source := include "warmfront.secrets" . | fromYaml }}
            - name: {{ $variable }}
              valueFrom:
                secretKeyRef: {{ toJson $source }}
            {{- end }}
            {{- if not .Values.secrets.WARMFRONT_REDIS }}
            - {name: WARMFRONT_REDIS, value: "redis://:$(REDIS_PASSWORD)@{{ $name }}-redis:6379"}
            {{- end }}
            {{- range $variable, $value := .Values.env }}
            - {name: {{ $variable }}, value: {{ quote $value }}}
            {{- end }}
          ports:
            - {name: http, containerPort: 8400}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5} # until every node has stopped sending new connections here
          resources: {{ toJson .Values.resources }}
          securityContext: {{- include "warmfront.confined" . | nindent 12 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/warmfront, readOnly: true}
            - {name: state, mountPath: /var/lib/warmfront}
            - {name: tokenizers, mountPath: /home/warmfront/.cache}
            - {name: scratch, mountPath: /tmp}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: settings, configMap: {name: {{ $name }}}}
        - {{ merge (dict "name" "state") (.Values.stateVolume | default (dict "emptyDir" dict)) | toJson }}
        - {name: tokenizers, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "warmfront.gateway" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "warmfront.gateway" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "warmfront.gateway" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "warmfront.gateway" . | nindent 6 }}
