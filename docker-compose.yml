# A whole stack on one machine: `docker compose up --build`. docs/deployment.md has the rest.
name: warmfront

services:
  warmfront:
    build: .
    environment:
      WARMFRONT_UPSTREAM: ${WARMFRONT_UPSTREAM:-http://ollama:11434}
      WARMFRONT_REDIS: redis://redis:6379
      WARMFRONT_ADMIN_TOKEN: ${WARMFRONT_ADMIN_TOKEN:-}
      WARMFRONT_ALLOWED_HOSTS: ${WARMFRONT_ALLOWED_HOSTS:-} # the name of a reverse proxy in front
      WARMFRONT_CACHE: ${WARMFRONT_CACHE:-}
      WARMFRONT_TOKENIZER: ${WARMFRONT_TOKENIZER:-}
      HF_TOKEN: ${HF_TOKEN:-} # for a gated tokenizer
    ports: ["127.0.0.1:8400:8400"]
    depends_on:
      redis: {condition: service_healthy}
      ollama-pull: {condition: service_completed_successfully}
    volumes: ["tokenizers:/home/warmfront/.cache", "state:/var/lib/warmfront"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 70s # longer than timeouts.drain
    restart: unless-stopped

  redis:
    image: redis:8.8.0-alpine
    # A cache: it evicts when full, and writes nothing to disk.
    command: [redis-server, --maxmemory, 512mb, --maxmemory-policy, allkeys-lru, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
    restart: unless-stopped

  ollama:
    image: ollama/ollama:0.24.0
    environment:
      OLLAMA_KEEP_ALIVE: 24h # an unloaded model loses its prefix cache
    volumes: ["ollama:/root/.ollama"]
    healthcheck:
      test: [CMD, ollama, list]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  ollama-pull:
    image: ollama/ollama:0.24.0
    environment:
      OLLAMA_HOST: ollama:11434
      MODEL: ${OLLAMA_MODEL:-smollm2:135m}
    # A model that is there needs no network.
    entrypoint: [sh, -c, 'ollama show "$$MODEL" >/dev/null 2>&1 || ollama pull "$$MODEL"']
    depends_on:
      ollama: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./config/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.3.1
    environment:
      # Anyone who reaches the port may look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/warmfront.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./config/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./config/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./config/grafana/dashboards:/etc/grafana/dashboards:ro
    restart: unless-stopped

  vllm:
    profiles: [vllm]
    image: vllm/vllm-openai:v0.32.0
    command: ["${VLLM_MODEL:-HuggingFaceTB/SmolLM2-360M-Instruct}", --enable-prompt-tokens-details]
    environment:
      HF_TOKEN:
    volumes: ["vllm:/root/.cache"]
    shm_size: 2gb
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    restart: unless-stopped

  terminator:
    profiles: [http2]
    image: nginxinc/nginx-unprivileged:1.28.0-alpine
    environment:
      TERMINATOR_ENGINE: ${TERMINATOR_ENGINE:-http://ollama:11434}
    volumes: ["./config/terminator.conf.template:/etc/nginx/templates/default.conf.template:ro"]
    restart: unless-stopped

volumes:
  ollama:
  prometheus:
  state:
  tokenizers:
  vllm:
