{{/* The Service's name. It is short enough for the suffixes of the other objects, and of a StatefulSet's labels. */}}
{{- define "warmfront.name" -}}
{{- $name := contains "warmfront" .Release.Name | ternary .Release.Name (printf "%s-warmfront" .Release.Name) -}}
{{- $name | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{- define "warmfront.selector" -}}
app.kubernetes.io/name: warmfront
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "warmfront.gateway" -}}
{{ include "warmfront.selector" . }}
app.kubernetes.io/component: gateway
{{- end }}

{{- define "warmfront.redis" -}}
{{ include "warmfront.selector" . }}
app.kubernetes.io/component: redis
{{- end }}

{{/* Every variable that comes from a Secret, with that Secret's name and key. */}}
{{- define "warmfront.secrets" -}}
{{- $own := dict "WARMFRONT_ADMIN_TOKEN" (dict "name" (include "warmfront.name" .) "key" "admin-token") -}}
{{- if not .Values.secrets.WARMFRONT_REDIS -}}
{{- $_ := set $own "REDIS_PASSWORD" (dict "name" (include "warmfront.name" .) "key" "redis-password") -}}
{{- end -}}
{{- mergeOverwrite $own .Values.secrets | toYaml -}}
{{- end }}

{{/* The file of settings: the user's, with the pool and the Service's names. */}}
{{- define "warmfront.settings" -}}
{{- $name := include "warmfront.name" . -}}
{{- $settings := deepCopy .Values.settings -}}
{{- $domain := printf "%s.svc.%s" .Release.Namespace .Values.clusterDomain -}}
{{- if not $settings.upstream -}}
{{- /* With the last dot, a pool without pods is not looked for in the search domains. */ -}}
{{- $_ := set $settings "upstream" (printf "dns+http://%s-engines.%s.:%d" $name $domain (int .Values.engines.port)) -}}
{{- end -}}
{{- $hosts := list (printf "%s.%s" $name .Release.Namespace) (printf "%s.%s" $name $domain) -}}
{{- $_ := set $settings "allowed_hosts" (concat $hosts ($settings.allowed_hosts | default list)) -}}
{{- toYaml $settings -}}
{{- end }}

{{- define "warmfront.confined" -}}
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
{{- end }}
