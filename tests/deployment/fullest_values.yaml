# Sets every value of the chart.
image: {repository: team/warmfront, tag: "1.0", pullPolicy: Always}
imagePullSecrets: [{name: registry}]
replicas: 3
engines:
  selector: {app.kubernetes.io/name: engine}
  port: 8080
settings:
  workers: 2
  ahead: "off"
  cache_memory: 268435456
  allowed_hosts: [llm.example.com]
  timeouts: {drain: 300, redis: 10}
  tenants:
    support: {tokens_per_minute: 2000000}
secrets:
  WARMFRONT_ADMIN_TOKEN: {name: llm, key: admin-token}
  REDIS_PASSWORD: {name: llm, key: redis-password}
  WARMFRONT_UPSTREAM_KEY: {name: llm, key: engine-key}
  WARMFRONT_TENANTS__SUPPORT__KEYS: {name: llm, key: support-keys}
env: {HF_HUB_OFFLINE: 1}
service:
  type: LoadBalancer
  port: 80
  annotations: {example.com/internal: "true"}
clusterDomain: cluster.example
disruptionBudget: {maxUnavailable: 34%}
serviceMonitor:
  enabled: true
  interval: 30s
  labels: {release: prometheus}
resources:
  requests: {cpu: 2, memory: 1Gi}
  limits: {memory: 6Gi}
podAnnotations: {example.com/team: platform}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: gateway, operator: Exists}]
stateVolume:
  ephemeral:
    volumeClaimTemplate:
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
volumes: [{name: certificates, secret: {secretName: llm}}]
volumeMounts: [{name: certificates, mountPath: /etc/certificates, readOnly: true}]
redis:
  image: redis:8.8.0-alpine
  maxmemory: 1gb
  storage: 4Gi
  storageClass: fast
  resources:
    limits: {memory: 3Gi}
