"""What a reload keeps, and what it closes."""

import pytest

from slotwise.config.settings import Settings
from slotwise.model.errors import InputError


def test_a_change_of_policy_keeps_the_provider(site):
    site.configure(main={})
    provider = site.controller.pools["main"].provider
    site.configure(main={"min_workers": 1, "price": 3})
    site.run(5)
    assert site.controller.pools["main"].provider is provider
    assert not site["main"].closed


def test_a_kept_provider_starts_workers_of_the_new_size(site):
    site.configure(main={})
    site.configure(main={"cpus": 4})
    site.submit(cpus=4)
    site.succeed(1, within=60)


def test_a_replaced_provider_is_closed_once(site):
    site.configure(main={})
    site.configure(main={"provider": "slurm"})
    site.run(20)
    assert site["main"].closed == 1


def test_a_removed_pools_provider_is_closed(site):
    site.configure(main={}, other={})
    site.configure(main={})
    site.controller.settle_removed_pools()
    assert (site["main"].closed, site["other"].closed) == (0, 1)


def test_a_pool_keeps_its_measured_boot_time(site):
    site.configure(main={"boot_time": 100})
    site.submit()
    site.succeed(1)
    learned = site.pool("main").boot_time
    site.configure(main={"boot_time": 100, "max_workers": 9})
    site.run(5)
    assert site.pool("main").boot_time == learned < 100


def test_a_restart_keeps_the_measured_boot_time_only_for_the_same_provider(site):
    site.configure(main={"boot_time": 100})
    site.submit()
    site.succeed(1)
    site.run(60)
    learned = site.pool("main").boot_time
    site.restart(site.controller.settings)
    site.run(5)
    assert site.pool("main").boot_time == learned < 100

    site.restart(Settings.model_validate({"pools": {"main": {"provider": "slurm", "boot_time": 300}}}))
    site.run(5)
    assert site.pool("main").boot_time == 300


def test_an_edited_boot_time_counts_after_a_restart(site):
    site.configure(main={"boot_time": 100})
    site.run(60)
    site.restart(Settings.model_validate({"pools": {"main": {"boot_time": 300}}}))
    site.run(5)
    assert site.pool("main").boot_time == 300


def test_a_pool_changes_its_workload_only_once_it_is_empty(site):
    spark = {"spark": {"master_ui": "http://127.0.0.1:1"}}
    site.configure(main={})
    site.submit(seconds=600)
    site.until(site.pools_used)
    with pytest.raises(InputError, match="still has 1 worker"):
        site.configure(main=spark)
    site.until(lambda: site.status().tasks["succeeded"] and not site.pool("main").slots)
    assert site.cut_short() == []
    site.configure(main=spark)
    assert site.pool("main").workload == "spark"


def test_a_restart_does_not_hand_a_pools_workers_to_another_workload_either(site):
    site.configure(main={"min_workers": 1})
    site.run(60)
    with pytest.raises(InputError, match="still has 1 worker"):
        site.restart(
            Settings.model_validate({"pools": {"main": {"spark": {"master_ui": "http://127.0.0.1:1"}}}})
        )


def test_a_pool_that_was_removed_cannot_come_back_with_another_workload_while_its_agents_live(site):
    site.configure(main={"min_workers": 1})
    site.run(60)
    site.configure(other={})
    with pytest.raises(InputError, match="still has 1 worker"):
        site.configure(main={"spark": {"master_ui": "http://127.0.0.1:1"}})
