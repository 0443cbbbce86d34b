{{- if not .Values.settings.upstream }}
# Its name resolves to the address of each engine that is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "warmfront.name" . }}-engines
  labels: {{- include "warmfront.selector" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{ .Values.engines.selector | default (dict "app" "vllm") | toJson }}
  ports:
    - {name: http, port: {{ .Values.engines.port }}}
{{- end }}
