"""The proxies that are compared, each as one process on loopback."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download

from loadtests.overhead.engine import MODEL
from loadtests.overhead.traffic import API_KEY, Case
from scripts.testbed import programs
from scripts.testbed.environments import environment
from scripts.testbed.servers import Server, free_port, running
from testkit import processes

SGLANG_ROUTER = "sglang-router==0.3.2"
LITELLM = "litellm[proxy]==1.108.22"
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"

NGINX_CONFIG = """
daemon off;
master_process off;
user root;  # ignored unless started by root, where some builds default to a group that does not exist
pid nginx.pid;
events {{ worker_connections 4096; }}
http {{
  access_log off;
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
  uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  client_max_body_size 2m;
  client_body_buffer_size 2m;
  keepalive_requests 1000000;
  upstream engine {{ server 127.0.0.1:{engine}; keepalive 64; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass http://engine;
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_buffering off;
    }}
  }}
}}
"""


def engine() -> AbstractContextManager[Server]:
    port = free_port()
    return running([sys.executable, "-m", "loadtests.overhead.engine", port], port, "/health")


def redis() -> AbstractContextManager[Server]:
    port = free_port()
    return running([programs.ensure("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""], port)


@contextmanager
def direct(engine: Server) -> Iterator[Server]:
    yield engine


@contextmanager
def nginx(engine: Server) -> Iterator[Server]:
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "nginx.conf")
        config.write_text(NGINX_CONFIG.format(engine=engine.port, port=port))
        with running([programs.ensure("nginx"), "-e", "stderr", "-p", folder, "-c", config], port, "/health") as server:
            yield server


def sglang_router(engine: Server) -> AbstractContextManager[Server]:
    port = free_port()
    command = [environment("sglang-router", SGLANG_ROUTER) / "python", "-m", "sglang_router.launch_router"]
    command += ["--host", "127.0.0.1", "--port", port, "--worker-urls", engine.url, "--policy", "round_robin"]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port(), "--log-level", "warn"]
    return running(command, port, "/readiness", {"HF_HUB_OFFLINE": "1"})


@contextmanager
def litellm(engine: Server) -> Iterator[Server]:
    """As its production guide advises, less the database and the alerts."""
    port = free_port()
    env = {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR", "HF_HUB_OFFLINE": "1"}
    # It would otherwise fetch these from the internet.
    for table in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"):
        env[f"LITELLM_LOCAL_{table}"] = "True"
    with redis() as store, tempfile.TemporaryDirectory() as folder:
        route = {"model": f"openai/{MODEL}", "api_base": f"{engine.url}/v1", "api_key": API_KEY}
        settings = {
            "model_list": [{"model_name": MODEL, "litellm_params": route}],
            "general_settings": {"master_key": API_KEY, "disable_error_logs": True},
            "router_settings": {"routing_strategy": "simple-shuffle"},
            "litellm_settings": {
                "request_timeout": 600,
                "set_verbose": False,
                "json_logs": True,
                "cache": True,
                # By default it caches no conversation of more than four messages.
                "cache_params": {"type": "redis", "host": "127.0.0.1", "port": store.port, "max_messages": None},
            },
        }
        config = Path(folder, "litellm.yaml")
        config.write_text(json.dumps(settings))
        command = [environment("litellm", LITELLM) / "litellm", "--config", config, "--telemetry", "False"]
        command += ["--host", "127.0.0.1", "--port", port, "--num_workers", 1]
        with running(command, port, "/health/liveliness", env) as server:
            yield server


def baseline(engine: Server) -> AbstractContextManager[Server]:
    port = free_port()
    return running([sys.executable, "-m", "loadtests.overhead.baseline", engine.url, port], port)


def warmfront(
    engine: Server, *flags: str, module: str = "proxy", env: Mapping[str, str] | None = None
) -> AbstractContextManager[Server]:
    """Another `module` runs the same command under an instrument."""
    return processes.warmfront("--upstream", engine.url, *flags, command=processes.python(module), env=env)


@contextmanager
def warmfront_with_redis(engine: Server) -> Iterator[Server]:
    with redis() as store, warmfront(engine, "--redis", f"redis://127.0.0.1:{store.port}") as server:
        yield server


def tokenizer_flags() -> tuple[str, str]:
    return "--tokenizer", snapshot_download(TOKENIZER, allow_patterns=["*.json"])


def warmfront_with_tokenizer(engine: Server) -> AbstractContextManager[Server]:
    return warmfront(engine, *tokenizer_flags())


@dataclass(frozen=True)
class Subject:
    name: str
    start: Callable[[Server], AbstractContextManager[Server]]
    cases: tuple[Case, ...]

    @property
    def is_warmfront(self) -> bool:
        return self.name.startswith("Warmfront")


# To a proxy that neither rewrites nor caches, a clock or a repeat is a miss like any other.
FORWARDING = (Case.MISS, Case.STREAM, Case.LONG_STREAM)
DIRECT = Subject("no proxy", direct, (*FORWARDING, Case.AGENT))
SGLANG = Subject("sglang-router", sglang_router, (*FORWARDING, Case.AGENT))
BASELINE = Subject("baseline", baseline, FORWARDING)
WARMFRONT = Subject("Warmfront", warmfront, tuple(Case))
WITH_REDIS = Subject("Warmfront, Redis", warmfront_with_redis, (Case.REWRITTEN, Case.AGENT, Case.HIT))
WITH_TOKENIZER = Subject("Warmfront, tokenizer", warmfront_with_tokenizer, (Case.REWRITTEN, Case.AGENT))
SUBJECTS = (
    DIRECT,
    Subject("nginx", nginx, FORWARDING),
    SGLANG,
    Subject("LiteLLM", litellm, (*FORWARDING, Case.HIT)),
    BASELINE,
    WARMFRONT,
    WITH_REDIS,
    WITH_TOKENIZER,
)


def versions() -> list[str]:
    banner = subprocess.run([programs.ensure("nginx"), "-v"], capture_output=True, text=True).stderr
    return [banner.split()[2], SGLANG_ROUTER, LITELLM]
