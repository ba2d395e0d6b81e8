"""How long an idle worker is worth keeping."""

from slotwise.model.snapshots import DemandRule, PoolView


def idle_timeout(pool: PoolView, rule: DemandRule) -> float:
    if rule.idle_timeout is not None:
        return rule.idle_timeout
    # The break-even: by then, idling has cost as much as starting again and making a task wait for it.
    return pool.boot_time * (1 + rule.wait_price)
