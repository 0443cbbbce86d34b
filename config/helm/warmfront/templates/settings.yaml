{{- $settings := .Values.settings }}
{{- $plain := keys (pick $settings "admin_token" "upstream_key" "salt_secret" "redis") }}
{{- range $name, $tenant := $settings.tenants }}
{{- if and $tenant (hasKey $tenant "keys") }}{{ $plain = append $plain (printf "tenants.%s.keys" $name) }}{{ end }}
{{- end }}
{{- range kindIs "slice" $settings.upstream | ternary $settings.upstream (list $settings.upstream) }}
{{- if and (kindIs "map" .) (hasKey . "key") }}{{ $plain = append $plain "upstream.key" }}{{ end }}
{{- end }}
{{- if $plain }}
{{- fail (printf "settings.%s would be stored in plain text. Put it in a Secret, and name that under `secrets`." (first $plain)) }}
{{- end }}
{{- range $variable, $_ := .Values.env }}
{{- if hasPrefix "WARMFRONT_" (upper $variable) }}
{{- fail (printf "env.%s belongs under `settings`, or under `secrets` if it is one." $variable) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "warmfront.name" . }}
  labels: {{- include "warmfront.gateway" . | nindent 4 }}
data:
  warmfront.yaml: | {{- include "warmfront.settings" . | nindent 4 }}
