import pytest

from testkit.ollama import scripted_ollama


@pytest.fixture
def start_ollama(stack):
    def start(*arguments, **options):
        engine = scripted_ollama(*arguments, **options).start()
        stack.callback(engine.stop)
        return engine

    return start


@pytest.fixture
def engine(start_ollama):
    """A scripted Ollama that has the models `m` and `secret`, both loaded."""
    return start_ollama(["m", "secret"], loaded=["m", "secret"])
