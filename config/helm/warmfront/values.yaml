# Build the image from the Dockerfile, and push it to a registry of yours.
image:
  repository: warmfront
  tag: "" # by default the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# The engines' pods, in the release's namespace. The chart gives them a headless Service, whose addresses are the pool.
# This is not used if `settings` has an `upstream`.
engines:
  selector: {} # their labels; by default {app: vllm}
  port: 8000

# Warmfront's file of settings; see docs/reference/settings.md. Secrets are refused here.
settings: {}

# Variables that come from Secrets of yours. The chart makes up the first two unless you name them.
secrets: {}
#  WARMFRONT_ADMIN_TOKEN: {name: llm, key: admin-token}
#  REDIS_PASSWORD: {name: llm, key: redis-password} # letters and digits only, since it goes into a URL
#  WARMFRONT_REDIS: {name: llm, key: redis-url} # a Redis of yours; the chart then runs none
#  WARMFRONT_UPSTREAM_KEY: {name: llm, key: engine-key}
#  WARMFRONT_TENANTS__SUPPORT__KEYS: {name: llm, key: support-keys} # a JSON list

# Other variables, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: {}

service:
  type: ClusterIP
  port: 8400
  annotations: {}
clusterDomain: cluster.local

disruptionBudget:
  maxUnavailable: 1

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 3Gi}
podAnnotations: {}
nodeSelector: {}
tolerations: []

# The source of each pod's volume for the state folder; by default an emptyDir. What replicas share is in Redis.
stateVolume: {}
# For files that the settings name, such as a `ca_file`.
volumes: []
volumeMounts: []

redis:
  image: redis:8.8.0-alpine
  maxmemory: 512mb
  # A size, such as 2Gi, gives Redis a volume. Without one, it starts empty after a restart.
  storage: ""
  storageClass: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1280Mi} # a snapshot can take maxmemory again
