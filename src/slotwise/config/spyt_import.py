"""From a SPYT cluster's launch command, or its `spark.autoscaler.*` keys, to a pool that observes."""

import json
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomlkit

from slotwise.config.pools import SpytSettings
from slotwise.config.spyt_launch import AUTOSCALER_FLAGS, MULTI_OPERATION, Launch, is_launch, parse_launch
from slotwise.model.errors import InputError
from slotwise.model.units import DAY, MB, counted, exact_size, parse_size
from slotwise.parsing.text import read_text
from slotwise.parsing.yson import parse_yson
from slotwise.providers.ytsaurus.stock_autoscaler import PREFIX, STOCK_PERIOD, autoscaler_keys, stock_period

_DEFAULT = "SPYT's default"
_RULE_KEYS = [key for key in SpytSettings.model_fields if key not in ("policy", "max_release_per_minute")]
_LARGEST_FILE = 4 * MB  # Real ones have kilobytes.
_LARGEST_COUNT = 1_000_000  # As for any count in the settings.
_COMMENTS = ("#", "!", ";", "//", "```")
# Java's properties, and lines copied from a command or a spreadsheet.
_PROPERTY = re.compile(r"""(?:--conf\s+|-D)?["']?(spark\.[\w.-]+)["']?\s*[=:,;]?\s*(.*)""", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Cluster:
    """What is known of a cluster. None where its source does not tell."""

    conf: Mapping[str, str]
    proxy: str | None = None
    discovery_path: str | None = None
    max_workers: int | None = None
    cpus: int | None = None
    memory: int | None = None
    origins: Mapping[str, str] = field(default_factory=dict)
    """By `spark.autoscaler.` key, where something else than the key set it."""
    notes: tuple[str, ...] = ()


def read_cluster(path: Path) -> Cluster:
    """Reads a launch command, a properties file, or SPYT's `conf` document as JSON or YSON."""
    lines = map(str.strip, read_text(path, _LARGEST_FILE).split("\n"))
    text = "\n".join(line for line in lines if line and not _is_comment(line))
    is_document = text.startswith(("{", "<"))
    if not is_document and is_launch(text):
        try:
            return _launched(parse_launch(text))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    conf = _document(text, str(path)) if is_document else _properties(text, path)
    if not any(key.lower().startswith("spark.") for key in conf):
        raise InputError(
            f"{path} has no spark.* key. Give the cluster's spark-launch-yt command, its "
            "spark-defaults.conf, its `conf` document, or its discovery path."
        )
    return Cluster(conf)


def pool_toml(cluster: Cluster, name: str) -> str:
    """Returns a valid pool as TOML. What is not known of the cluster is an example marked EDIT."""
    keys = autoscaler_keys(cluster.conf)
    origins = {key: PREFIX + key for key in keys} | dict(cluster.origins)
    memory = exact_size(cluster.memory) if cluster.memory else None
    pool = f"pools.{tomlkit.key(name).as_string()}"
    lines = [
        "# From SPYT's autoscaler settings. Check each line marked EDIT, then run `slotwise plan`.",
        f"[{pool}]",
        _line("mode", "observe", 'plans and changes nothing; "active" acts'),
        _period_line(keys, origins),
        _line_or_example("max_workers", cluster.max_workers, 10, "--worker-num"),
        _line_or_example("cpus", cluster.cpus, 4, "--worker-cores"),
        _line_or_example("memory", memory, "16GB", "--worker-memory"),
        "",
        f"[{pool}.provider]",
        _line("kind", "ytsaurus"),
        _proxy_line(cluster.proxy or ""),
        "",
        f"[{pool}.spark]",
        _line_or_example("discovery_path", cluster.discovery_path, "//home/spark", "--discovery-path"),
        "",
        f"[{pool}.scaling]",
        _line("policy", "spyt", 'the stock rule; "demand" sizes each move to what waits'),
        *(_line(key, _count(key, keys), origins.get(key, _DEFAULT)) for key in _RULE_KEYS),
    ]
    unknown = sorted(keys.keys() - {"enabled", "period", *_RULE_KEYS})
    lines += [f"# Left out, as the stock rule has no such key: {json.dumps(PREFIX + key)}" for key in unknown]
    for note in cluster.notes:
        lines += textwrap.wrap(
            note, 108, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False
        )
    return "\n".join(lines) + "\n"


def _is_comment(line: str) -> bool:
    """A Cypress path may start a command's line, and so may a notebook's `!`."""
    return line.startswith(_COMMENTS) and not re.match(r"//\w+/|!\s*spark-launch-yt", line)


def _launched(launch: Launch) -> Cluster:
    values = {flag: value for flag, value in launch.values.items() if flag == "--params" or "$" not in value}
    notes = [
        f"EDIT: {flag} comes from a shell variable or command, so its value is not known."
        for flag in launch.values
        if flag not in values
    ]
    conf, origins = _launch_conf(launch, values, notes)
    if "--autoscaler-period" not in launch.values:
        notes.append("Launch it again with --autoscaler-period 3650d: only then do workers tell their jobs.")
    if MULTI_OPERATION not in launch.others:
        notes.append(f"Launch it again with {MULTI_OPERATION}: the workers need an operation of their own.")
    if others := [flag for flag in launch.others if flag != MULTI_OPERATION]:
        notes.append(f"Left out, as a pool has no such setting: {', '.join(others)}")
    if launch.loose_words:
        notes.append(f"EDIT: left out {counted(launch.loose_words, 'word')} that no flag takes.")
    return Cluster(
        conf,
        proxy=values.get("--proxy"),
        discovery_path=values.get("--discovery-path") or values.get("--discovery-dir"),
        max_workers=_flag_count("--worker-num", values),
        cpus=_flag_count("--worker-cores", values),
        memory=_worker_memory(values),
        origins=origins,
        notes=tuple(notes),
    )


def _launch_conf(
    launch: Launch, values: Mapping[str, str], notes: list[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the Spark properties, and what set each of the autoscaler's. Flags beat --params."""
    conf = {key: value for key, _, value in (pair.partition("=") for pair in launch.conf)}
    origins = dict.fromkeys(autoscaler_keys(conf), "EDIT: from --conf, which spark-launch-yt ignores")
    if others := [key for key in conf if not key.lower().startswith(PREFIX)]:
        names = (key if re.fullmatch(r"spark\.[\w.-]+", key) else "one that is no property" for key in others)
        notes.append(f"Left out of --conf, as they are not the autoscaler's: {', '.join(names)}")
    if (params := values.get("--params", "")).startswith("$"):
        notes.append("EDIT: --params comes from a shell variable or command, so its value is not known.")
    elif params:
        given = _document(params, "--params")
        conf |= given
        origins |= dict.fromkeys(autoscaler_keys(given), "--params")
        notes.append(f"Left out of --params: all but the {PREFIX}* keys of its spark_conf")
    for flag, key in AUTOSCALER_FLAGS.items():
        if key != "period" and _flag_count(flag, values) == 0:
            notes.append(f"EDIT: left out {flag} 0, as spark-launch-yt ignores a zero.")
        elif flag in values:
            conf[PREFIX + key], origins[key] = values[flag], flag
    return conf, origins


def _flag_count(flag: str, values: Mapping[str, str]) -> int | None:
    if flag not in values:
        return None
    if not re.fullmatch(r"[0-9]{1,6}", values[flag]):
        raise InputError(f"{flag} is not a whole number. Write it like 4.")
    return int(values[flag])


def _worker_memory(values: Mapping[str, str]) -> int | None:
    if "--worker-memory" not in values:
        return None
    try:
        return parse_size(values["--worker-memory"])
    except ValueError:
        raise InputError("--worker-memory is not a size. Write it like 16G.") from None


def _document(text: str, name: str) -> dict[str, str]:
    document: Any
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as not_json:
        try:
            document = parse_yson(text)
        except ValueError as not_yson:
            raise InputError(
                f"{name} is neither JSON ({not_json}) nor YSON ({not_yson}). Copy all of it again."
            ) from None
    for wrapper in ("value", "$value", "spark_conf"):
        if isinstance(document, dict):
            document = document.get(wrapper, document)
    return {key: str(value) for key, value in document.items()} if isinstance(document, dict) else {}


def _properties(text: str, path: Path) -> dict[str, str]:
    """Returns the properties in the text. As in Spark, the last value of a key holds."""
    conf = {}
    # A backslash continues a line, unless the next one is a setting of its own, as in a shell command.
    joined = re.sub(r"\\\n(?!--|-D|spark\.)", "", text)
    for line in joined.split("\n"):
        if match := _PROPERTY.fullmatch(line):
            conf[match[1]] = match[2].removesuffix("\\").strip()
        elif found := re.search(rf"{re.escape(PREFIX)}\w*", line, re.IGNORECASE):
            key = found[0]
            raise InputError(f"{path}: cannot read the line with {key}. Write a key and its value on each.")
    return conf


def _count(key: str, keys: Mapping[str, str]) -> int:
    value = keys.get(key, str(SpytSettings.model_fields[key].default))
    if not re.fullmatch(r"[0-9]{1,7}", value) or int(value) > _LARGEST_COUNT:
        raise InputError(f'{PREFIX}{key} is "{value[:40]}". Write a whole number from 0 to {_LARGEST_COUNT}.')
    return int(value)


def _period_line(keys: Mapping[str, str], origins: Mapping[str, str]) -> str:
    if stock_period(keys) < DAY:
        return _line("period", keys.get("period", STOCK_PERIOD), origins.get("period", _DEFAULT))
    return _line("period", "5s", "EDIT: the period that the stock autoscaler had before it was put to sleep")


def _proxy_line(address: str) -> str:
    # A user and password in the address are secrets, and YTsaurus takes a token.
    if proxy := re.sub(r"^(\w+://)?.*@", r"\1", address).partition("?")[0]:
        return _line("proxy", proxy)
    return "# " + _line("proxy", "http://yt.example", "EDIT, unless YT_PROXY is set")


def _line_or_example(key: str, value: str | int | None, example: str | int, flag: str) -> str:
    return _line(key, example, f"EDIT: the cluster's {flag}") if value is None else _line(key, value)


def _line(key: str, value: str | int, comment: str = "") -> str:
    line = f"{key} = {tomlkit.item(value).as_string()}"
    return f"{line:<31} # {comment}" if comment else line
