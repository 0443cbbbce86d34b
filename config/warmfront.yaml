# warmfront serve --config config/warmfront.yaml
#
# On loopback, no setting is required. Flags and WARMFRONT_* variables override this file.
# docs/reference/settings.md lists every setting.

upstream:
  - http://localhost:11434
  # An entry can also be a mapping. Models that an entry names go to it alone.
  # - url: https://gpu-1.example.com
  #   models: [Qwen/Qwen3-8B]
  #   ca_file: internal-ca.pem

host: 127.0.0.1
port: 8400

# Addresses and private names need no entry. Name the hosts of a reverse proxy, and the web pages that are clients.
# allowed_hosts: [llm.example.com]
# allowed_origins: [https://chat.example.com]

# Without Redis, each process keeps its own cache in memory.
# redis: redis://localhost:6379

cache: repeatable # temperature 0 or a fixed seed; `all` caches sampled answers too
cache_ttl: 3600

# An idle engine reads each conversation's next prefix. `auto` means recognised engines only; or `on`, `off`.
ahead: auto

rewrite:
  mode: system-only # or `full`, `observe`, `off`
  places: auto # or a list, such as [system-end, late-system]

timeouts:
  first_byte: 900 # a long prefill on a CPU takes minutes
  idle: 300

limits:
  request_bytes: 64MiB
  in_flight: 512

# models:
#   Qwen/Qwen3-8B:
#     tokenizer: Qwen/Qwen3-8B # exact token counts
#     revision: "2" # change it with the weights, and old answers are no longer served
#     prices: {prompt: 0.10, output: 0.40} # for a million tokens

# With tenants, every client needs a key. Keep secrets in variables where you can:
# WARMFRONT_UPSTREAM_KEY, WARMFRONT_ADMIN_TOKEN, WARMFRONT_SALT_SECRET.
# tenants:
#   support:
#     keys: [replace-with-a-long-random-key]
#     models: [Qwen/Qwen3-8B]
#     requests_per_minute: 600
#     tokens_per_minute: 2000000
