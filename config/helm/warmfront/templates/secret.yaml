{{- $name := include "warmfront.name" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- $data := dict }}
{{- range $variable, $source := include "warmfront.secrets" . | fromYaml }}
{{- if not (hasKey $.Values.secrets $variable) }}
{{- $_ := set $data $source.key (get $kept $source.key | default (randAlphaNum 32 | b64enc)) }}
{{- end }}
{{- end }}
{{- if $data }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "warmfront.selector" . | nindent 4 }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
