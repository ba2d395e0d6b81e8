"""`[pool_defaults]`: the keys that each pool has unless it sets its own."""

from typing import Any

from slotwise.config.pools import SHORT_FORMS, PoolSettings
from slotwise.parsing.fields import choices_of
from slotwise.parsing.keys import BadKey, KeyPath, check_keys, shown

POOL_DEFAULTS = "pool_defaults"


def with_defaults(tables: dict[str, Any]) -> dict[str, Any]:
    """Returns the tables as they would be with every pool written out in full. Raises BadKey."""
    rest = dict(tables)
    defaults, pools = rest.pop(POOL_DEFAULTS, {}), tables.get("pools", {})
    if not isinstance(defaults, dict):
        raise BadKey("this must be a table, like { key = value }", POOL_DEFAULTS)
    if not defaults or not isinstance(pools, dict):
        return rest
    if not pools:
        raise BadKey("there is no pool to take these; add a [pools.NAME] table", POOL_DEFAULTS)
    try:
        check_keys(defaults, choices_of(PoolSettings))
    except BadKey as problem:
        raise problem.under(POOL_DEFAULTS) from None
    return rest | {"pools": {name: _pool(defaults, own) for name, own in pools.items()}}


def where_written(problem: BadKey, tables: dict[str, Any]) -> BadKey:
    """Returns the problem, moved to `[pool_defaults]` if the pool inherited the key from there."""
    if problem.path[:1] != ("pools",) or len(problem.path) < 3:
        return problem
    name, key = str(problem.path[1]), problem.path[2:]
    default = _value_at(key, tables.get(POOL_DEFAULTS, {}))
    # What is wrong with a whole `provider` or `spark` is most often what the pool left out of it.
    is_whole_table = len(key) == 1 and isinstance(default, dict)
    if default is None or is_whole_table or _value_at(key, tables["pools"][name]) is not None:
        return problem
    return BadKey(f'{problem} (pool "{shown(name)}" inherits this)', POOL_DEFAULTS, *key)


def _pool(defaults: dict[str, Any], own: object) -> object:
    if not isinstance(own, dict):
        return own
    defaults, own = _long_form(defaults), _long_form(own)
    for key in ("provider", "scaling"):
        if isinstance(defaults.get(key), dict) and SHORT_FORMS[key] in own.get(key, ()):
            foreign = _keys_of_other_choices(key, str(own[key][SHORT_FORMS[key]]).strip().lower())
            defaults[key] = {inner: value for inner, value in defaults[key].items() if inner not in foreign}
    return merged(defaults, own)


def _keys_of_other_choices(key: str, word: str) -> set[str]:
    """Returns the keys that only other providers or policies have, which a pool does not inherit."""
    tables = [choices_of(table) for table in choices_of(PoolSettings)[key] if hasattr(table, "model_fields")]
    own = {inner for keys in tables if word in keys[SHORT_FORMS[key]] for inner in keys}
    return {inner for keys in tables for inner in keys} - own


def _long_form(pool: dict[str, Any]) -> dict[str, Any]:
    return {
        key: {SHORT_FORMS[key]: value} if key in SHORT_FORMS and not isinstance(value, dict) else value
        for key, value in pool.items()
    }


def merged(lower: Any, upper: Any, key: str = "") -> Any:
    """Returns `upper` laid over `lower`. Tables merge key by key."""
    if isinstance(upper, dict) and key in SHORT_FORMS and isinstance(lower, str | int):
        lower = {SHORT_FORMS[key]: lower}
    if not (isinstance(lower, dict) and isinstance(upper, dict)):
        return upper
    return lower | {key: merged(lower.get(key), value, key) for key, value in upper.items()}


def _value_at(key: KeyPath, pool: dict[str, Any]) -> object:
    """Returns the value at the key. A list is inherited whole, so it stands for all that is in it."""
    value: object = _long_form(pool)
    for part in key:
        if isinstance(value, dict):
            value = value.get(part)
    return value
