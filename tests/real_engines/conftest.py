"""Real engines, each started when a test first asks for it. `scripts/test --engines` runs the tests in this folder."""

import subprocess
from contextlib import ExitStack

import pytest

from scripts.testbed import engines, programs


@pytest.fixture(scope="session")
def smol_folder():
    """The folder of the model `smol`, for `--tokenizer`. Every engine depends on this, as it installs them."""
    engines.install()
    return engines.SMOL_FOLDER


@pytest.fixture(scope="session")
def ollama(smol_folder):
    """Serves `smol`, `smol-tools` and `minilm`."""
    with engines.ollama() as server:
        yield server


@pytest.fixture(scope="session")
def llamacpp(smol_folder):
    """Serves `smol` from one slot."""
    with engines.llamacpp() as server:
        yield server


@pytest.fixture(scope="session")
def shallow(smol_folder, tmp_path_factory):
    """llama.cpp's flags for `smol` with 2 of its 30 layers. It counts and caches alike, but talks nonsense."""
    file = tmp_path_factory.mktemp("models") / "shallow.gguf"
    command = [programs.ensure("llama-quantize"), "--prune-layers", ",".join(map(str, range(1, 29)))]
    subprocess.run([*command, engines.SMOL_GGUF, file, "F32"], check=True, capture_output=True)
    yield "-m", file, "-t", 1
    file.unlink()


@pytest.fixture(scope="session")
def llamacpp_shallow(shallow):
    """For tests that read counts and no answers."""
    with engines.llamacpp(*shallow) as server:
        yield server


@pytest.fixture(scope="session")
def llamacpp_tools(shallow):
    """The same with a template that shows tools, which the model's own does not."""
    with engines.llamacpp(*shallow, "--chat-template-file", engines.TOOLS_TEMPLATE) as server:
        yield server


@pytest.fixture(scope="session")
def llamacpp_embeddings(smol_folder):
    """Serves `minilm`."""
    with engines.llamacpp_embeddings() as server:
        yield server


@pytest.fixture
def start_llamacpp(smol_folder):
    """Starts further servers of `smol` for one test, as in `start_llamacpp("-np", 2)`."""
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(engines.llamacpp(*arguments))
