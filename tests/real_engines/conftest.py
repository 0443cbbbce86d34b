"""Real engines, each started when a test first asks for it. `scripts/test --engines` runs the tests in this folder."""

from contextlib import ExitStack

import pytest

from scripts.testbed import engines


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
def llamacpp_tools(smol_folder):
    """Serves `smol` with a template that shows tools, which its own does not."""
    with engines.llamacpp("--chat-template-file", engines.TOOLS_TEMPLATE) as server:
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
