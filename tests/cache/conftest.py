import pytest

from testkit.topologies import STORES


@pytest.fixture(scope="session", params=STORES)
def store_url(request):
    with STORES[request.param]() as url:
        yield url


@pytest.fixture
def start_cached_proxy(start_proxy, store_url):
    """Warmfront on each kind of store. Tests share the servers: the engine's port keeps their keys apart."""
    return lambda **settings: start_proxy(redis=store_url, timeouts={"redis": 10}, **settings)


@pytest.fixture
def cached_proxy(start_cached_proxy):
    return start_cached_proxy()
