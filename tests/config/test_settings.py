import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel
from pydantic_settings import SettingsError

import proxy
from proxy.config.redis_address import parse_address
from proxy.config.settings import Settings, load_settings

ROOT = Path(__file__).parents[2]


@pytest.fixture
def load(tmp_path):
    def load(text, **flags):
        path = tmp_path / "warmfront.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(path, **flags)

    return load


def test_flags_override_variables_which_override_the_file(load, monkeypatch):
    monkeypatch.setenv("WARMFRONT_PORT", "2")
    monkeypatch.setenv("WARMFRONT_HOST", "variable")
    monkeypatch.setenv("WARMFRONT_TIMEOUTS__IDLE", "2")
    settings = load("port: 1\nhost: file\nworkers: 3\ntimeouts: {idle: 1, connect: 1}", port=3, host=None)
    assert (settings.port, settings.host, settings.workers) == (3, "variable", 3)
    assert (settings.timeouts.idle, settings.timeouts.connect) == (2, 1)


@pytest.mark.parametrize(
    "value", ["http://a:1/v1,http://b", "http://a:1, http://b/", '["http://a:1", {"url": "http://b"}]']
)
def test_a_variable_lists_upstreams(monkeypatch, value):
    monkeypatch.setenv("WARMFRONT_UPSTREAM", value)
    assert [upstream.url for upstream in load_settings(None).upstream] == ["http://a:1", "http://b"]


def test_words_mean_what_they_say_whatever_yaml_makes_of_them(load):
    settings = load(
        "cache: off\nrewrite:\n  mode: off\nlimits:\nadmin_token: 0123\n"
        "upstream: {url: 'http://a', http: 2}\nmodels:\n  3.10: {revision: 2026-01-01}"
    )
    assert (settings.cache, settings.rewrite.mode, settings.admin_token.get_secret_value()) == ("off", "off", "0123")
    assert (settings.upstream[0].http, settings.models["3.10"].revision) == ("2", "2026-01-01")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(load, encoding):
    assert load("# für uns\r\nport: 1\r\nhost: h \r\n".encode(encoding)) == load("port: 1\nhost: h")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prot: 1", "prot: no such setting"),
        ("_env_file: x", "_env_file: no such setting"),
        ("timeouts: {idel: 1}", "timeouts.idel: no such setting"),
        ("port: 70000", "port: Input should be less than"),
        ("cache: sometimes", "cache: Input should be 'repeatable', 'all' or 'off'"),
        ("cache_ttl: .inf", "cache_ttl:"),
        ("port: 1\nport: 2", "line 2: port is set twice"),
        ("timeouts:\n\tidle: 1", "line 2"),
        ("admin_token: 'hunter2", "line 1"),
        ("- a", "expected lines of"),
        (b"host: caf\xe9 ", "not text in UTF-8"),
        ("upstream: localhost:11434", "must be a URL such as"),
        ("upstream: http://a:port", "upstream.0.url"),
        ("upstream: http://user:hunter2@a", "must hold no credential"),
        ("upstream: [http://a, http://a/v1]", "listed twice"),
        ("upstream: [{url: 'https://a', ca_file: /no/such/file}]", "upstream.0.ca_file"),
        ("redis: localhost:6379", "must be redis://"),
        ("redis: redis://u:hunter2/x@a", "percent-encoded"),
        ("redis: redis://u:hunter2?x@a", "percent-encoded"),
        ("redis: redis://:hunter2@a:port", "must be redis://"),
        ("redis: redis://:hunter2@a?sockit_timeout=1", "sockit_timeout"),
        ("tenants: {a: {keys: [hunter2]}, b: {keys: [hunter2]}}", "the same key"),
        ("tenants: {a: {keys: ['']}}", "not empty"),
        ("tenants: {a: }", "tenants.a"),
        ("limits: {held_bytes: 1MB}", "at least request_bytes"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is_repeated(load, text, message):
    with pytest.raises(SettingsError, match=re.escape(message)) as raised:
        load(text)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--host", "0.0.0.0"], "an engine is required"), (["--config", "absent.yaml"], "No such file")],
)
def test_bad_settings_stop_the_start(flags, message):
    result = subprocess.run([sys.executable, "-m", "proxy", "serve", *flags], capture_output=True, text=True)
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_redis_addresses():
    sentinel = parse_address("rediss+sentinel://u:p@a,[::1]:7/main/3?sentinel_password=s")
    assert sentinel == ("sentinel", "rediss://u:p@a/3?sentinel_password=s", [("a", 26379), ("::1", 7)], "main")
    assert parse_address("redis+cluster://a:1,b").nodes == [("a", 1), ("b", 6379)]


def test_the_example_loads():
    load_settings(ROOT / "config" / "warmfront.yaml").check_servable()


def test_the_package_offers_two_names():
    assert proxy.__all__ == ["Settings", "create_app"]
    assert proxy.Settings is Settings


def sections(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [section for inner in get_args(annotation) for section in sections(inner)]


def names_in(model, prefix=""):
    for name, field in model.model_fields.items():
        inner = sections(field.annotation)
        if not inner or name == "upstream":
            yield prefix + name
        for section in inner:
            yield from names_in(
                section, f"{prefix}{name}.NAME." if name in ("models", "tenants") else f"{prefix}{name}."
            )


def test_the_manual_lists_exactly_the_settings():
    documented = re.findall(r"^\| `([\w.]+)` \|", (ROOT / "docs/reference/settings.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(names_in(Settings))
