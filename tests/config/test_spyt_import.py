import json
import tomllib

import pytest

from slotwise.config.settings import Settings
from slotwise.config.spyt_import import Cluster, pool_toml, read_cluster
from slotwise.model.errors import InputError

CONF = {
    "spark.autoscaler.enabled": "true",
    "spark.autoscaler.period": "2min",
    "spark.autoscaler.min_free_workers": "2",
    "spark.autoscaler.max_free_workers": "3",
    "spark.autoscaler.slots_increment_step": "4",
    "spark.autoscaler.slots_decrement_step": "5",
    "spark.autoscaler.sliding_window_size": "0",
}


def lines(form, between="\n"):
    return between.join(form.format(key, value) for key, value in CONF.items())


def pool_of(conf, name="spark", **options):
    return Settings.model_validate(tomllib.loads(pool_toml(Cluster(conf, **options), name))).pools[name]


def test_the_keys_become_a_valid_pool_that_observes():
    pool = pool_of(CONF)
    assert (pool.mode, pool.period, pool.provider.problem(pool.spark.discovery_path)) == (
        "observe",
        120,
        None,
    )
    assert pool.scaling.model_dump(exclude_none=True) == {
        "policy": "spyt",
        "min_free_workers": 2,
        "max_free_workers": 3,
        "slots_increment_step": 4,
        "slots_decrement_step": 5,
        "sliding_window_size": 0,
    }


def test_missing_keys_take_the_stock_defaults():
    pool = pool_of({})
    assert (pool.period, set(pool.scaling.model_dump(exclude_none=True).values())) == (1, {"spyt", 1})


def test_only_what_is_unknown_is_marked():
    def marked(conf, **options):
        text = pool_toml(Cluster(conf, **options), "a")
        return [line.split()[0] for line in text.splitlines() if "# EDIT" in line and line[0] != "#"]

    assert marked(CONF) == ["max_workers", "cpus", "memory", "discovery_path"]
    assert marked(CONF, discovery_path="//a", max_workers=3) == ["cpus", "memory"]
    assert marked({"spark.autoscaler.period": "3650d"})[0] == "period"


def test_names_and_unknown_keys_stay_text():
    conf = {"spark.autoscaler.x\n[oops]": "1"}
    assert pool_of(conf, name='a.b "c"', discovery_path='//a"\\b').spark.discovery_path == '//a"\\b'
    assert "no such key" in pool_toml(Cluster(conf), "a")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        lines("{}={}"),
        "Cluster settings\r\n\r\n# spark.autoscaler.period 1s\r\n" + lines("  {}\t {}  # why", "\r\n"),
        lines('{}: "{}"'),
        lines("{};{}").upper().replace("MIN\n", "min\n"),
        lines("{}=\\\n   {}"),
        lines("--conf '{}={}'", " \\\n  "),
        lines("--conf {}={}", " "),
        json.dumps(CONF),
        f"```json\n// saved by hand\n{json.dumps(CONF, indent=2)}\n```",
        json.dumps({"value": {"spark_conf": CONF | {"spark.autoscaler.min_free_workers": 2}}}),
        '<a=1>{"spark_conf" = {' + lines('"{}" = "{}";') + "};}",
    ],
    ids=range(11),
)
def test_a_file_gives_the_same_pool_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "conf").write_bytes(text.encode(encoding))
    assert pool_of(read_cluster(tmp_path / "conf").conf) == pool_of(CONF)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no spark"),
        ('{"spark_conf": {"spark.a": "1"', "neither JSON"),
        ("{a=" * 5000, "nested"),
        ("spark.autoscaler.period soon", "period: .* not a duration"),
        ("spark.autoscaler.period 0", "period is zero"),
        ("spark.autoscaler.max_free_workers -1", "max_free_workers .* whole number"),
        ("spark.a=1\nset spark.autoscaler.period to 5s", "cannot read"),
    ],
    ids=range(7),
)
def test_a_bad_file_gets_one_clear_message(tmp_path, text, words):
    (tmp_path / "conf").write_text(text)
    with pytest.raises(InputError, match=words):
        pool_of(read_cluster(tmp_path / "conf").conf)
