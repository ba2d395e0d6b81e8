"""From the stock autoscaler's `spark.autoscaler.*` keys to a pool that observes."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from slotwise.config.pools import SpytSettings
from slotwise.config.text import read_text
from slotwise.config.yson import parse_yson
from slotwise.model.errors import InputError
from slotwise.model.units import DAY, MB, parse_duration

_PREFIX = "spark.autoscaler."
_STOCK_PERIOD = "1s"
_RULE_KEYS = [key for key in SpytSettings.model_fields if key != "policy"]
_LARGEST_FILE = 4 * MB
_LARGEST_COUNT = 1_000_000
_COMMENTS = ("#", "!", ";", "//", "```")
# Java's properties, and lines copied from a command or a spreadsheet.
_PROPERTY = re.compile(r"""(?:--conf\s+|-D)?["']?(spark\.[\w.-]+)["']?\s*[=:,;]?\s*(.*)""", re.IGNORECASE)


def read_spark_conf(path: Path) -> dict[str, str]:
    """The `spark.*` keys of a properties file, or of SPYT's `conf` document as JSON or YSON."""
    lines = map(str.strip, read_text(path, _LARGEST_FILE).split("\n"))
    text = "\n".join(line for line in lines if line and not line.startswith(_COMMENTS))
    conf = _document(text, path) if text.startswith(("{", "<")) else _properties(text, path)
    if not any(key.lower().startswith("spark.") for key in conf):
        raise InputError(
            f"{path} has no spark.* key. Give the cluster's spark-defaults.conf, "
            "its `conf` document, or its discovery path."
        )
    return conf


def stock_autoscaler_is_at_work(conf: Mapping[str, str]) -> bool:
    """It first ticks after a whole period, so one of a day or more counts as asleep."""
    keys = _autoscaler_keys(conf)
    if keys.get("enabled", "false").lower() != "true":
        return False
    try:
        return _period(keys) < DAY
    except InputError:
        return True


def pool_toml(
    conf: Mapping[str, str],
    *,
    name: str,
    proxy: str | None = None,
    discovery_path: str | None = None,
    max_workers: int | None = None,
) -> str:
    """A valid pool. What `conf` and the arguments do not tell is an example marked EDIT."""
    keys = _autoscaler_keys(conf)
    pool = f"pools.{tomlkit.key(name).as_string()}"
    lines = [
        "# From SPYT's autoscaler settings. Check each line marked EDIT, then run `slotwise plan`.",
        f"[{pool}]",
        _line("mode", "observe", 'plans and changes nothing; "active" acts'),
        _line("period", keys.get("period", _STOCK_PERIOD), _origin("period", keys))
        if _period(keys) < DAY
        else _line(
            "period", "5s", "EDIT: the period that the stock autoscaler had before it was put to sleep"
        ),
        _line("max_workers", max_workers, "the operation's job_count")
        if max_workers is not None
        else _line("max_workers", 10, "EDIT: the cluster's --worker-num"),
        _line("cpus", 4, "EDIT: the cluster's --worker-cores"),
        _line("memory", "16GB", "EDIT: the cluster's --worker-memory"),
        "",
        f"[{pool}.provider]",
        _line("kind", "ytsaurus"),
        _line("proxy", proxy)
        if proxy
        else "# " + _line("proxy", "http://yt.example", "EDIT, unless YT_PROXY is set"),
        "",
        f"[{pool}.spark]",
        _line("discovery_path", discovery_path)
        if discovery_path
        else _line("discovery_path", "//home/spark", "EDIT: the cluster's --discovery-path"),
        "",
        f"[{pool}.scaling]",
        _line("policy", "spyt", 'the stock rule; "demand" sizes each move to what waits'),
        *(_line(key, _count(key, keys), _origin(key, keys)) for key in _RULE_KEYS),
    ]
    unknown = sorted(keys.keys() - {"enabled", "period", *_RULE_KEYS})
    lines += [
        f"# Left out, as the stock rule has no such key: {json.dumps(_PREFIX + key)}" for key in unknown
    ]
    return "\n".join(lines) + "\n"


def _document(text: str, path: Path) -> dict[str, str]:
    document: Any
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as not_json:
        try:
            document = parse_yson(text)
        except ValueError as not_yson:
            raise InputError(
                f"{path} is neither JSON ({not_json}) nor YSON ({not_yson}). Save the `conf` document again."
            ) from None
    for wrapper in ("value", "$value", "spark_conf"):
        if isinstance(document, dict):
            document = document.get(wrapper, document)
    return {key: str(value) for key, value in document.items()} if isinstance(document, dict) else {}


def _properties(text: str, path: Path) -> dict[str, str]:
    """As in Spark, the last value of a key holds."""
    conf = {}
    # A backslash continues a line, unless the next one is a setting of its own, as in a shell command.
    joined = re.sub(r"\\\n(?!--|-D|spark\.)", "", text)
    for line in joined.split("\n"):
        if match := _PROPERTY.fullmatch(line):
            conf[match[1]] = match[2].removesuffix("\\").strip()
        elif _PREFIX in line.lower():
            raise InputError(f'{path}: cannot read "{line[:80]}". Write a key and its value on each line.')
    return conf


def _autoscaler_keys(conf: Mapping[str, str]) -> dict[str, str]:
    return {
        key.strip().lower().removeprefix(_PREFIX): value.partition("#")[0].strip(" \t\xa0\"';,")
        for key, value in conf.items()
        if key.strip().lower().startswith(_PREFIX)
    }


def _period(keys: Mapping[str, str]) -> float:
    try:
        seconds = parse_duration(keys.get("period", _STOCK_PERIOD))
    except ValueError as error:
        raise InputError(f"{_PREFIX}period: {error}.") from None
    if not seconds:
        raise InputError(f'{_PREFIX}period is zero. Write it like "10s".')
    return seconds


def _count(key: str, keys: Mapping[str, str]) -> int:
    value = keys.get(key, str(SpytSettings.model_fields[key].default))
    if not re.fullmatch(r"[0-9]{1,7}", value) or int(value) > _LARGEST_COUNT:
        raise InputError(
            f'{_PREFIX}{key} is "{value[:40]}". Write a whole number from 0 to {_LARGEST_COUNT}.'
        )
    return int(value)


def _origin(key: str, keys: Mapping[str, str]) -> str:
    return _PREFIX + key if key in keys else "SPYT's default"


def _line(key: str, value: str | int, comment: str = "") -> str:
    line = f"{key} = {tomlkit.item(value).as_string()}"
    return f"{line:<31} # {comment}" if comment else line
