"""A setting is read as it was meant, or stops the start."""

import re

import pytest
from pydantic import ValidationError
from pydantic_settings import SettingsError

from proxy.config.settings import Settings, load_settings

RED = "tenants: {red: {keys: [a]}}"


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text="", **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"WARMFRONT_{name}", value)
        (tmp_path / "warmfront.yaml").write_text(text)
        return load_settings(tmp_path / "warmfront.yaml")

    return load


@pytest.mark.parametrize(
    "placeholder",
    [
        "${TOKEN}",
        "${TOKEN:-x}",
        "sk-${END}",
        "$TOKEN",
        "$(TOKEN)",
        "{{ .Values.a }}",
        "%TOKEN%",
        "<your key>",
        "os.environ/A",
    ],
)
def test_a_placeholder_is_no_secret(load, placeholder):
    for place, text in {
        "admin_token": f"admin_token: '{placeholder}'",
        "upstream.0.key": f"upstream: [{{url: 'http://a', key: '{placeholder}'}}]",
        "tenants.red.keys.1": f"tenants: {{red: {{keys: [a, '{placeholder}']}}}}",
        "models.m.revision": f"models: {{m: {{revision: '{placeholder}'}}}}",
    }.items():
        with pytest.raises(SettingsError, match=f"^{place}: holds a placeholder"):
            load(text)
    with pytest.raises(SettingsError, match=r"^salt_secret: holds a placeholder"):
        load(SALT_SECRET=placeholder)


def test_text_that_only_looks_like_one_is_kept(load):
    settings = load("admin_token: a$B%c{d}\nupstream_key: none\nrewrite: {fixed: ['${user}', '\"Hi\"']}")
    assert [secret.get_secret_value() for secret in (settings.admin_token, settings.upstream_key)] == [
        "a$B%c{d}",
        "none",
    ]
    assert settings.rewrite.fixed == ("${user}", '"Hi"')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cache_memory: 1,500MB", "cache_memory: must be a number of bytes"),
        ("record_bytes: 1GB 500MB", "record_bytes: must be a number of bytes"),
        ("limits: {request_bytes: 1.5}", "limits.request_bytes: must be a number of bytes"),
        ("tokens: {memory_bytes: '2000000,5'}", "tokens.memory_bytes: must be a number of bytes"),
        ("cache_memory: 0MB", "cache_memory: Input should be greater than 0"),
        ("admin_token: false", "admin_token: is not a switch"),
        ("record: Off", "record: is not a switch"),
        ("admin_token: '\"\"'", "admin_token: its quotes"),
        ("tenants: {a: {keys: [replace-with-a-long-random-key]}}", "tenants.a.keys.0: holds a placeholder"),
        ("state_dir: $HOME/warmfront", "state_dir: holds a placeholder"),
        ("host: ''", "host: is empty"),
        ("tenant_header: 'X-Tenant:'", "tenant_header: must be the name of a header"),
        ("pass_through: [/slots]", "pass_through: each entry must be one path under /v1/"),
        ("upstream: ['http://a,http://b']", "upstream.0.url: must be a URL"),
        ("upstream: ['http://a/v1;http://b/v1']", "upstream.0.url: must be a URL"),
        ("tenant:\n#  red: {keys: [a]}", "tenant: no such setting"),
        ("Tenants:", "Tenants: no such setting"),
    ],
)
def test_a_value_that_would_be_misread_stops_the_start(load, text, message):
    with pytest.raises(SettingsError, match=f"^{re.escape(message)}"):
        load(text)


@pytest.mark.parametrize(("text", "size"), [("1500MB", 1_500_000_000), ("1.5 GiB", 3 << 29), ("1_000", 1000)])
def test_sizes(load, text, size):
    assert load(f"cache_memory: {text}").cache_memory == size


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("REWRITE_MODE", "Rename it to WARMFRONT_REWRITE__MODE."),
        ("CACHE__TTL", "Rename it to WARMFRONT_CACHE_TTL."),
        ("UPSTREAM__KEY", "Rename it to WARMFRONT_UPSTREAM_KEY."),
        ("TENANTS__RED__KEY", "Rename it to WARMFRONT_TENANTS__RED__KEYS."),
        ("API_KEY", "Remove the variable."),
        ("MODELS__Qwen3__REVISION", "Use WARMFRONT_MODELS"),
    ],
)
def test_a_variable_that_sets_nothing_stops_the_start(load, name, advice):
    with pytest.raises(SettingsError, match=f"WARMFRONT_{name}.*{re.escape(advice)}") as raised:
        load(**{name: "hunter2"})
    assert "hunter2" not in str(raised.value)
    with pytest.raises(SettingsError):
        Settings()


def test_a_variable_does_not_miss_the_files_model_by_its_case(load):
    assert load("models: {qwen3: {}}", MODELS__QWEN3__PRICES__PROMPT="2").models["qwen3"].prices.prompt == 2
    with pytest.raises(SettingsError, match=r"^models\.Qwen3: a variable spells it differently"):
        load("models: {Qwen3: {}}")


@pytest.mark.parametrize("name", ["My_Team", "my-team"])
def test_a_variable_does_not_add_a_tenant_without_the_limits_of_the_one_that_it_means(load, name):
    file = f"tenants: {{{name}: {{keys: [old], requests_per_minute: 5}}}}"
    [tenant] = load(file, TENANTS=f'{{"{name}": {{"keys": ["new"]}}}}').tenants.values()
    assert ([key.get_secret_value() for key in tenant.keys], tenant.requests_per_minute) == (["new"], 5)
    with pytest.raises(SettingsError, match=rf"^tenants\.{name}: a variable spells it differently"):
        load(file, TENANTS__MY_TEAM__KEYS='["new"]')


def test_an_empty_path_is_not_the_working_folder(load):
    assert load("state_dir: ''").state_dir is None


def test_the_variables_of_kubernetes_services_are_left_alone(load):
    links = {"SERVICE_HOST": "10.0.0.1", "SERVICE_PORT": "80", "SERVICE_PORT_HTTP": "80", "PORT": "tcp://10.0.0.1:80"}
    links |= {"PORT_80_TCP": "tcp://10.0.0.1:80", "PORT_80_TCP_PROTO": "tcp", "PORT_80_TCP_ADDR": "10.0.0.1"}
    links |= {f"REDIS_{name}": value for name, value in links.items()}
    assert (load(**links).port, load("port: 9").port, Settings().port) == (8400, 9, 8400)


@pytest.mark.parametrize("name", ["SALT_SECRET", "TENANT_HEADER", "TENANTS", "PASS_THROUGH", "ALLOWED_ORIGINS"])
@pytest.mark.parametrize("blank", ["", "null"])
def test_a_blank_variable_opens_nothing(load, name, blank):
    for start in (lambda: load(**{name: blank}), Settings):
        with pytest.raises(SettingsError, match=f"^{name.lower()}: is empty"):
            start()


@pytest.mark.parametrize("name", ["models", "tokens_per_minute"])
def test_nor_does_it_lift_a_tenants_limit(load, name):
    with pytest.raises(SettingsError, match=f"^tenants.red.{name}: is empty"):
        load(RED, **{f"TENANTS__RED__{name.upper()}": " "})


def test_a_blank_variable_overrides_nothing(load):
    settings = load(f"salt_secret: s\nport: 9\n{RED}", SALT_SECRET="", PORT="", TENANTS="", REDIS="", TIMEOUTS__IDLE="")
    assert load(f"salt_secret: s\n{RED}", TENANT_HEADER="").tenant_header is None
    assert (settings.salt_secret.get_secret_value(), settings.port, list(settings.tenants)) == ("s", 9, ["red"])


def test_python_gets_the_same_checks_but_may_say_none():
    assert Settings(salt_secret=None, tenants={}).salt_secret is None
    with pytest.raises(ValidationError, match="holds a placeholder"):
        Settings(admin_token="${TOKEN}")
