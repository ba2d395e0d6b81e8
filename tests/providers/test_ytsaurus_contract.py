"""An operation of slotwise's own, on the stand-in, whose jobs are real processes."""

from functools import partial

import pytest

from slotwise.config.ytsaurus import YtsaurusSettings
from slotwise.providers.ytsaurus import YtsaurusProvider
from tests.providers.contract import Contract, QueueContract
from tests.providers.pools import Pool
from tests.standins.ytsaurus import Server


@pytest.fixture
def yt(tmp_path):
    with Server(tmp_path) as server:
        yield server


@pytest.fixture
def pool(yt, tmp_path):
    settings = YtsaurusSettings(kind="ytsaurus", proxy=yt.url, start={})
    with Pool(partial(YtsaurusProvider, settings), tmp_path) as pool:
        yield pool


@pytest.fixture
def no_room(yt):
    yt.cluster.capacity = 0
    return lambda: setattr(yt.cluster, "capacity", float("inf"))


@pytest.fixture
def on_show(yt):
    return lambda: repr(list(yt.cluster.operations.values()))


class TestContract(Contract, QueueContract):
    can_signal = False
