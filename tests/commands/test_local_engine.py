import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from pydantic_settings import SettingsError

from proxy.commands.local_engine import find_local_engine
from scripts.testbed.servers import free_port


@pytest.fixture
def web_server(stack, tmp_path):
    (tmp_path / "v1").mkdir()
    (tmp_path / "v1/models").write_text("<html>A page for every path</html>")
    server = HTTPServer(("127.0.0.1", 0), lambda *call: SimpleHTTPRequestHandler(*call, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    stack.callback(server.shutdown)
    return server


def test_it_passes_over_a_closed_port_a_web_server_and_another_warmfront(engine, proxy, web_server):
    ports = {free_port(): "closed", web_server.server_port: "web", proxy.port: "proxy", engine.port: "Ollama"}
    assert find_local_engine(8400, ports) == (f"http://127.0.0.1:{engine.port}", "Ollama")


def test_without_an_engine_it_says_where_it_looked_and_what_to_do(engine):
    with pytest.raises(SettingsError, match=rf"ports {engine.port} \(vLLM\)\. Start one, or name it"):
        find_local_engine(engine.port, {engine.port: "vLLM"})
