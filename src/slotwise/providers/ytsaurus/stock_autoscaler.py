"""The settings of SPYT's own autoscaler."""

from collections.abc import Mapping

from slotwise.model.errors import InputError
from slotwise.model.units import DAY, parse_duration

PREFIX = "spark.autoscaler."
STOCK_PERIOD = "1s"


def stock_autoscaler_is_at_work(conf: Mapping[str, str]) -> bool:
    """Says whether it is on. It first ticks after a whole period, so one of a day counts as asleep."""
    keys = autoscaler_keys(conf)
    if keys.get("enabled", "false").lower() != "true":
        return False
    try:
        return stock_period(keys) < DAY
    except InputError:
        return True


def autoscaler_keys(conf: Mapping[str, str]) -> dict[str, str]:
    return {
        key.strip().lower().removeprefix(PREFIX): value.partition("#")[0].strip(" \t\xa0\"';,")
        for key, value in conf.items()
        if key.strip().lower().startswith(PREFIX)
    }


def stock_period(keys: Mapping[str, str]) -> float:
    try:
        seconds = parse_duration(keys.get("period", STOCK_PERIOD))
    except ValueError as error:
        raise InputError(f"{PREFIX}period: {error}.") from None
    if not seconds:
        raise InputError(f'{PREFIX}period is zero. Write it like "10s".')
    return seconds
