import json
import tomllib
from pathlib import Path

import jsonschema
import pytest

from slotwise.config.load import load_settings
from slotwise.config.settings import Settings
from slotwise.config.show import settings_schema, settings_toml, show_settings
from slotwise.model.errors import InputError
from slotwise.model.units import GB

YT = 'mode = "observe"\nprovider = { kind = "ytsaurus", proxy = "yt", operation = "*w" }\n'
LOOSE = """
[controller]
period = 0.25
tls = { certificate = "tls/cert.pem", key = "~/key.pem" }

[scheduler]
memory = "Auto"
overload_statuses = 111

[pools.Big-One]
mode = "OBSERVE"
memory = "1.5 gib"
gpus = 2
max_workers = "8"
program = "python -m 'slot wise'"
provider = { kind = "Slurm", log_folder = "logs" }
scaling = { idle_timeout = "1h30m" }
schedules = [{ cron = "0 8 * * mon-fri", timezone = "europe/berlin", min_workers = 2 }]

[pools.small]
provider = "Local"
scaling = "SPYT"

[pools.third]
provider = {}
scaling = { idle_timeout = "AUTO" }
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        (tmp_path / "s.toml").write_text(text)
        return load_settings(tmp_path / "s.toml")

    return load


def test_no_file_and_an_empty_file_give_the_defaults(load):
    assert load_settings(None) == load("") == Settings()
    assert load("").pools == {}


def test_short_forms_and_any_letter_case_are_understood(load):
    settings = load(LOOSE)
    big, small, third = settings.pools.values()
    assert (settings.scheduler.memory, settings.scheduler.overload_statuses) == ("auto", (111,))
    assert (big.mode, big.memory, big.gpus.count, big.provider.kind) == ("observe", 1.5 * GB, 2, "slurm")
    assert (big.scaling.policy, big.scaling.idle_timeout) == ("demand", 5400)
    assert big.program == ("python", "-m", "slot wise")
    assert big.schedules[0].timezone == "Europe/Berlin"
    assert (small.provider.kind, small.scaling.policy) == ("local", "spyt")
    assert (third.provider.kind, third.scaling.idle_timeout) == ("local", "auto")


def test_paths_start_from_the_files_folder(load, tmp_path):
    settings = load(LOOSE)
    assert settings.controller.tls.certificate == tmp_path / "tls/cert.pem"
    assert settings.controller.tls.key == Path.home() / "key.pem"
    assert settings.pools["Big-One"].provider.log_folder == tmp_path / "logs"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[controler]", 'line 1: controler: unknown key; did you mean "controller"'),
        (
            "[pools.a]\n\nmax_worker = 3",
            'line 3: pools.a.max_worker: unknown key; did you mean "max_workers"',
        ),
        (
            "[pools.a]\nidle_timeout = 3",
            "line 2: pools.a.idle_timeout: this key belongs in the `scaling` table",
        ),
        ("[pools.a]\nmemory = 4096", "line 2: pools.a.memory: 4096 has no unit"),
        ("[pools.a]\nmemory = 4GB", "line 2: this is not valid TOML .* in quotes"),
        ('[records.push]\ntoken_file = "C:\\Users"', "line 2: .*single quotes"),
        ("[pools.a]\ncpus = 1\ncpus = 2", "line 3: .*only once"),
        ("[pools.a]\ncpus = true", "pools.a.cpus: this cannot be true or false"),
        ("[pools.a]\ncpus = nan", "line 2: pools.a.cpus: nan is not a usable number"),
        ("[pools.a]\ncpus = 0", "pools.a.cpus: .*at least 0.001"),
        ("[pools.a]\ngpus = -1", "pools.a.gpus: .*at least 0"),
        ("[pools.a]\nmode = 'on'", "pools.a.mode: .*'active' or 'observe'"),
        ("[pools.a]\nprovider = 'slrum'", 'line 2: pools.a.provider.kind: .*did you mean "slurm"'),
        ("[pools.a]\nprovider = 3", "pools.a.provider: this must be a table"),
        ("[pools.a.provider]\npartition = 'x'", 'line 2: .*partition: .*set kind = "slurm"'),
        ("[pools.a.scaling]\nmin_free_workers = 2", 'line 2: .*set policy = "spyt"'),
        (
            "[pools.a.scaling]\nidle_timeout = 'soon'",
            'pools.a.scaling.idle_timeout: "soon" is not a duration',
        ),
        ("[pools.a]\nmin_workers = 2", r"line 2: pools.a.min_workers: min_workers \(2\) is above"),
        (
            "[[pools.a.schedules]]\ncron = '0 8 * * *'\n"
            "[[pools.a.schedules]]\ncron = '0 9 * * *'\nmin_workers = 5",
            r"line 3: pools.a.schedules\[1\]: min_workers \(5\)",
        ),
        ("[[pools.a.schedules]]\ncron = '0 25 * * *'", r"line 2: .*cron: .*\(bad hour\)"),
        ("[[pools.a.schedules]]\ncron = '0 8 * * *'\ntimezone = 'Berlin'", "line 3: .*Europe/Berlin"),
        ("[[pools.a.schedules]]\nmin_workers = 1", "cron: this key is required"),
        ("[controller]\nlisten = 'localhost'", "controller.listen: this is not a host and a port"),
        ("[controller]\nlisten = 'a:70000'", "controller.listen"),
        ("[controller]\nurl = 'login2:8470'", "controller.url: this is not a web address"),
        ("[controller]\nurl = 'http://a'\ntls = { certificate = 'c', key = 'k' }", "line 2: .*https://"),
        ("[controller]\nurl = 'HTTP://head:8470'", "line 2: controller.url: .*tls = false"),
        ("[controller]\nurl = 'http://localhost:1'\nlisten = '[::]:1'", "line 2: .*tls = false"),
        ("[controller]\ntls = { certificate = 'c' }", "controller.tls.key: this key is required"),
        ("[scheduler]\noverload_statuses = [137]", "137 is also in memory_statuses"),
        ("[scheduler]\nmemory_messages = ['(heap']", "line 2: .*not a regular expression"),
        ("[scheduler]\nmemory_messages = ['.*']", "line 2: .*matches any line"),
        ("[pools.a]\nprovider = 'slurm'", "line 1: pools.a: .*set controller.url"),
        ("[pools.'../a']", "a pool's name is"),
        ("[pools.a-b]\n[pools.A_B]", 'line 2: pools.A_B: .*from "a-b"'),
        ("[pools.a]\nspark.master_ui = 'http://m'", "pools.a.max_workers: a Spark pool must say"),
        ("[pools.a]\nmax_workers = 2\nspark.discovery_path = '//x'", "line 3: .*read from YTsaurus"),
        ("[pools.a]\nmode = 'observe'\nprovider = 'ytsaurus'", "line 3: pools.a.provider: No operation"),
        (f"[pools.a]\n{YT}[pools.b]\n{YT}", 'line 6: pools.b.provider: pool "a" scales the same operation'),
        ("[[task]]\ncommand = 'true'", "this is a task file"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_fix(load, text, message):
    with pytest.raises(InputError, match=rf"s\.toml.*{message}"):
        load(text)


@pytest.mark.parametrize(
    ("keys", "uses_tls"),
    [
        ("", False),
        ("listen = '[::1]:1', url = 'http://localhost:1'", False),
        ("listen = 'head:1'", True),
        ("listen = '0.0.0.0:1', url = 'https://head:1'", True),
        ("listen = '0.0.0.0:1', url = 'https://ingress', tls = false", False),
        ("listen = '0.0.0.0:1', url = 'http://head:1', tls = false", False),
    ],
)
def test_tls_is_used_off_loopback_unless_it_is_turned_off(load, keys, uses_tls):
    assert load(f"controller = {{ {keys} }}").controller.uses_tls is uses_tls


def test_one_alias_on_two_clusters_is_two_operations(load):
    elsewhere = YT.replace('"yt"', '"other"')
    assert len(load(f"[pools.a]\n{YT}[pools.b]\n{elsewhere}").pools) == 2


def test_the_environment_overrides_the_file(load):
    settings = load(
        LOOSE,
        SLOTWISE_CONTROLLER__PERIOD="2s",
        SLOTWISE_SCHEDULER__TIME_STATUSES="[124, 140]",
        SLOTWISE_POOLS__BIG_ONE__MAX_WORKERS="16",
        SLOTWISE_POOLS__BIG_ONE__GPUS__TYPE="A100",
        SLOTWISE_POOLS__BIG_ONE__PROVIDER__PARTITION="123",
        SLOTWISE_POOLS__BIG_ONE__PROVIDER__OPTIONS='["--exclusive"]',
        SLOTWISE_POOLS__SMALL__SCALING__MAX_FREE_WORKERS="3",
        SLOTWISE_POOLS__THIRD__SCALING="spyt",
        SLOTWISE_POOLS__THIRD__PROGRAM="my slotwise",
        SLOTWISE_POOLS__THIRD__GPUS="4",
        SLOTWISE_POOLS="no setting",
        SLOTWISE_CPUS="4",
    )
    big, small, third = settings.pools.values()
    assert (settings.controller.period, settings.scheduler.time_statuses) == (2, (124, 140))
    assert (big.max_workers, big.gpus.count, big.gpus.type) == (16, 2, "A100")
    assert (big.provider.partition, big.provider.options) == ("123", ("--exclusive",))
    assert small.scaling.max_free_workers == 3
    assert (third.scaling.policy, third.program, third.gpus.count) == ("spyt", ("my", "slotwise"), 4)


def test_a_workers_variable_keeps_its_letter_case(load):
    settings = load(
        "[pools.a]\nmax_workers = 2\nspark = { master_ui = 'http://m', env = { no_proxy = 'a' } }\n"
        "provider = { kind = 'ytsaurus', start = {} }",
        SLOTWISE_POOLS__A__SPARK__ENV__JAVA_HOME="/opt/java",
        SLOTWISE_POOLS__A__SPARK__ENV__NO_PROXY="b",
        SLOTWISE_POOLS__A__PROVIDER__START__TASK__ENVIRONMENT__LANG="C",
    )
    assert settings.pools["a"].spark.env == {"JAVA_HOME": "/opt/java", "no_proxy": "b"}
    assert settings.pools["a"].provider.start.task == {"environment": {"LANG": "C"}}


def test_the_environment_alone_can_make_a_pool(monkeypatch):
    monkeypatch.setenv("SLOTWISE_POOLS__MAIN__CPUS", "4")
    assert load_settings(None).pools["main"].cpus == 4


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("SLOTWISE_CONTROLLER__PERIOD", "often", "is not a duration"),
        ("SLOTWISE_CONTROLLER__PERIOD", "", "is not a duration"),
        ("SLOTWISE_CONTROLLER__PERIDO", "2s", 'did you mean "period"'),
        ("SLOTWISE_CONTROLER__PERIOD", "2s", 'did you mean "controller"'),
        ("SLOTWISE_CONTROLLER__PERIOD__X", "2s", "period"),
        ("SLOTWISE_CONTROLLER__", "2s", "unknown key"),
        ("SLOTWISE_POOLS__SMAL__CPUS", "2", 'did you mean "small"'),
        ("SLOTWISE_POOLS__SMALL__SCHEDULES", "[{", "list"),
        ("SLOTWISE_POOLS__BIG_ONE__MAX_WORKERS", "1", "above max_workers"),
    ],
)
def test_a_bad_override_names_its_variable(load, variable, value, message):
    with pytest.raises(InputError, match=f"{variable}.*{message}"):
        load(LOOSE, **{variable: value})


def test_shown_settings_are_json_in_seconds_and_bytes(load):
    shown = json.loads(json.dumps(show_settings(load(LOOSE))))
    assert shown["pools"]["Big-One"]["memory"] == 1.5 * GB
    assert shown["pools"]["Big-One"]["scaling"]["idle_timeout"] == 5400


def test_settings_as_toml_are_readable_and_load_back_equal(load):
    settings = load(LOOSE)
    text = settings_toml(settings)
    assert 'memory = "1.5GB"' in text
    assert 'idle_timeout = "1h30m"' in text
    assert load(text) == settings


def test_a_list_or_a_table_of_secrets_is_hidden_but_not_a_pool_that_is_named_like_one(load):
    settings = load("""
        [pools.tokenizer]
        mode = "observe"
        provider.kind = "ytsaurus"
        provider.start.spec = { tokens = ["hunter2"], credentials = { pass = "hunter2" } }
    """)
    pool = show_settings(settings)["pools"]["tokenizer"]
    assert pool["provider"]["start"]["spec"] == {"tokens": ["***"], "credentials": {"pass": "***"}}
    assert pool["mode"] == "observe"


def test_no_secret_is_shown(load):
    settings = load("""
        records.push = { url = "https://me:hunter2@sink/in?token=hunter2&v=1", token_file = "/keys/push" }
        [pools.a]
        max_workers = 2
        spark.master_ui = "http://m"
        spark.conf."spark.authenticate.secret" = "hunter2"
        spark.conf."spark.hadoop.fs.s3a.secret.key" = "hunter2"
        spark.env = { HTTP_PROXY = "me:hunter2@p", DB = "pg://me:a/hunter2@db" }
        [pools.b]
        mode = "observe"
        provider = { kind = "kubernetes", image = "python:3.12@sha256:abc" }
    """)
    for text in (json.dumps(show_settings(settings)), settings_toml(settings)):
        assert "hunter2" not in text
        for kept in ("https://***@sink/in?token=***&v=1", "/keys/push", "python:3.12@sha256:abc"):
            assert kept in text


@pytest.mark.parametrize(
    "line", ['url = "ftp://me:hunter2@a"', "url = http://me:hunter2@a", 'lease = "a://b:hunter2@c"']
)
def test_an_error_shows_no_secret(load, line):
    with pytest.raises(InputError) as caught:
        load(f"[controller]\n{line}")
    assert "hunter2" not in str(caught.value)


def test_the_schema_accepts_what_the_loader_does_and_refuses_mistakes(load):
    schema = settings_schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    validator.validate(tomllib.loads(LOOSE))
    validator.validate(tomllib.loads(settings_toml(load(LOOSE))))
    for pool in ({"cpu": 1}, {"memory": 4}, {"mode": "on"}, {"provider": "aws"}, {"max_workers": -1}):
        assert not validator.is_valid({"pools": {"a": pool}}), pool
