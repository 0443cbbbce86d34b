"""Installs Ollama, llama.cpp and small models for them, or serves one of them on loopback.

The models are `smol` (SmolLM2-135M-Instruct), `smol-tools` (the same with a template that shows tools) and `minilm`
(all-MiniLM-L6-v2, for embeddings). llama.cpp also serves the stand-ins of `standins.py`.
"""

import argparse
import hashlib
import os
import re
import signal
import subprocess
import sys
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path

import httpx
from huggingface_hub import snapshot_download

from scripts.testbed import CACHE, programs, standins
from scripts.testbed.servers import Server, free_port, running

MODELS = CACHE / "models"
SMOL_FOLDER = MODELS / "SmolLM2-135M-Instruct"
MINILM_FOLDER = MODELS / "all-MiniLM-L6-v2"
SMOL_GGUF = MODELS / "smol-f32.gguf"
MINILM_GGUF = MODELS / "minilm.gguf"
TOOLS_TEMPLATE = Path(__file__).with_name("tools-template.jinja")
TOOLS_MODELFILE = Path(__file__).with_name("Modelfile.tools")
CONTEXT_TOKENS = 4096


def ollama(port: int | None = None, **env: str) -> AbstractContextManager[Server]:
    """Ollama with all three models. Keyword arguments become its environment variables."""
    port = port or free_port()
    defaults = {
        "HOME": str(CACHE / "ollama-home"),
        "OLLAMA_MODELS": str(MODELS / "ollama"),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_CONTEXT_LENGTH": str(CONTEXT_TOKENS),
        "OLLAMA_NO_CLOUD": "1",
        "DO_NOT_TRACK": "1",
    }
    return running([programs.ensure("ollama"), "serve"], port, "/api/version", defaults | env)


def llamacpp(*arguments: object, port: int | None = None) -> AbstractContextManager[Server]:
    """llama.cpp with `smol` in one slot. An argument that is given again overrides the one here."""
    # On a CPU, prefill is fastest with everything in 32-bit floats.
    model = ["-m", SMOL_GGUF, "-fa", "off", "-ctk", "f32", "-ctv", "f32", "-c", CONTEXT_TOKENS, "-np", 1]
    return _llama_server([*model, "-a", "smol", *arguments], port)


def standin(kind: str) -> Path:
    """The GGUF file of a stand-in, which is written on first use."""
    recipe = hashlib.sha256(Path(standins.__file__).read_bytes() + standins.TEMPLATE.read_bytes()).hexdigest()
    path = MODELS / f"{kind}-{recipe[:8]}.gguf"
    if not path.exists():
        standins.write(kind, SMOL_FOLDER, path)
    return path


def llamacpp_standin(kind: str, *arguments: object, port: int | None = None) -> AbstractContextManager[Server]:
    """llama.cpp with its default slots and caches, and a stand-in under the name `m`."""
    return _llama_server(["-m", standin(kind), "-a", "m", "-t", 1, *arguments], port)


def llamacpp_router(models: Path, *arguments: object, port: int | None = None) -> AbstractContextManager[Server]:
    """llama.cpp as a router for the GGUF files in a folder, one of which is loaded at a time."""
    return _llama_server(["--models-dir", models, "--models-max", 1, "-t", 1, *arguments], port)


def llamacpp_embeddings(port: int | None = None) -> AbstractContextManager[Server]:
    return _llama_server(["-m", MINILM_GGUF, "-a", "minilm", "--embeddings"], port)


def _llama_server(arguments: list[object], port: int | None) -> AbstractContextManager[Server]:
    port = port or free_port()
    common = ["--host", "127.0.0.1", "--port", port, "--offline", "--no-ui", "--metrics", "-t", 2]
    return running([programs.ensure("llama-server"), *common, *arguments], port, "/health")


def install() -> None:
    for package in programs.ENGINES:
        for name in package.programs:
            programs.ensure(name)
    done = MODELS / "installed"
    if done.exists():
        return
    print(f"Downloading and converting the models into {MODELS}", file=sys.stderr)
    _download("HuggingFaceTB/SmolLM2-135M-Instruct", SMOL_FOLDER)
    _download("sentence-transformers/all-MiniLM-L6-v2", MINILM_FOLDER)
    # Ollama converts to GGUF as it imports, which gives llama.cpp its files too.
    with ollama() as server, httpx.Client(base_url=server.url, timeout=300, trust_env=False) as api:
        smol = _import_model(api, "smol", SMOL_FOLDER)
        minilm = _import_model(api, "minilm", MINILM_FOLDER)
        create = [programs.ensure("ollama"), "create", "smol-tools", "-f", TOOLS_MODELFILE]
        _run_quietly(create, OLLAMA_HOST=server.url)
    _run_quietly([programs.ensure("llama-quantize"), smol, SMOL_GGUF, "F32"])
    MINILM_GGUF.write_bytes(minilm.read_bytes())
    done.touch()


def _download(name: str, folder: Path) -> None:
    wanted = ["*.json", "*.txt", "model.safetensors"]
    snapshot_download(name, local_dir=folder, allow_patterns=wanted, ignore_patterns=["onnx/*", "openvino/*"])


def _import_model(api: httpx.Client, name: str, folder: Path) -> Path:
    """Gives Ollama a model and returns its GGUF file. It uses the API, as `ollama create` rejects MiniLM's folder."""
    digests = {}
    for file in [*folder.glob("*.json"), *folder.glob("*_Pooling/*.json"), folder / "model.safetensors"]:
        content = file.read_bytes()
        digest = digests[file.relative_to(folder).as_posix()] = f"sha256:{hashlib.sha256(content).hexdigest()}"
        if api.head(f"/api/blobs/{digest}").is_error:
            api.post(f"/api/blobs/{digest}", content=content).raise_for_status()
    api.post("/api/create", json={"model": name, "files": digests, "stream": False}).raise_for_status()
    modelfile = api.post("/api/show", json={"model": name}).raise_for_status().json()["modelfile"]
    return Path(re.findall(r"^FROM (.+)$", modelfile, re.MULTILINE)[0])


def _run_quietly(command: list[str | Path], **env: str) -> None:
    result = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr[-4000:]}")


def main() -> None:
    engines = {"ollama": ollama, "llamacpp": llamacpp, "llamacpp-embeddings": llamacpp_embeddings}
    engines |= {f"llamacpp-{kind}": partial(llamacpp_standin, kind) for kind in standins.ARCHITECTURES}
    parser = argparse.ArgumentParser(prog="scripts/engines", description=__doc__)
    serve = parser.add_subparsers(dest="command").add_parser("serve", help="run an engine until it is interrupted")
    serve.add_argument("engine", choices=engines)
    serve.add_argument("--port", type=int, help="default: a free one")
    options = parser.parse_args()
    install()
    if options.command == "serve":
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the engine stops with this process
        with suppress(KeyboardInterrupt), engines[options.engine](port=options.port) as server:
            print(server.url, flush=True)
            print(f"Its log is {server.log}", file=sys.stderr)
            sys.exit(server.process.wait())


if __name__ == "__main__":
    main()
