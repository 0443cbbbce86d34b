"""One browser serves all of these tests, and one Warmfront all those of a file that do not break it."""

import pytest

from testkit.browser import Page, chromium
from testkit.caching_engine import CachingScript
from testkit.engine import ScriptedEngine
from testkit.proxy import in_thread
from tests.server.status.traffic import ADMIN, MARKUP, TENANTS


@pytest.fixture(scope="session")
def browser():
    with chromium() as driver:
        yield driver


@pytest.fixture
def page(browser):
    yield (page := Page(browser))
    page.lock()


@pytest.fixture(scope="module")
def shared_pair():
    engine = ScriptedEngine(models=["m", MARKUP]).start()
    try:
        with in_thread(upstream=engine.url, admin_token="token", tenants=TENANTS) as proxy:
            proxy.http.headers["x-api-key"] = "shop"
            yield proxy, engine
    finally:
        engine.stop()


@pytest.fixture
def shared_engine(shared_pair):
    shared_pair[1].script = CachingScript()
    return shared_pair[1]


@pytest.fixture
def shared(shared_pair, shared_engine, finished_reviews):
    """It has learned nothing, but its totals and its list of requests go on. Requests are the tenant `shop`'s."""
    proxy = shared_pair[0]
    yield proxy
    for approval in proxy.http.get("/admin/suggestions", headers=ADMIN).json()["approvals"]:
        proxy.http.delete(f"/admin/approvals/{approval['id']}", headers=ADMIN)
    proxy.http.post("/admin/purge", json={"everything": True}, headers=ADMIN)
