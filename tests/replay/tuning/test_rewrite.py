import os
import tomllib

import pytest

from slotwise.model.errors import InputError
from slotwise.replay.tuning.rewrite import ConfigurationFile

CHANGES = {"a": {"idle_timeout": "5m", "spare_workers": 2}}
BEFORE = """\
# Zoë's pools
[pools.a]
cpus   = 4   # wide

[pools.a.scaling]
idle_timeout = "1m"   # a guess

# The other one
[pools.b]
cpus = 2
"""
AFTER = BEFORE.replace('"1m"   # a guess\n', '"5m"   # a guess\nspare_workers = 2\n')


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "slotwise.toml").write_text(BEFORE)
    return path


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_only_the_settings_change_however_the_file_was_saved(path, encoding, ending):
    path.write_bytes(BEFORE.replace("\n", ending).encode(encoding))
    ConfigurationFile(path).write(CHANGES)
    assert path.read_bytes() == AFTER.replace("\n", ending).encode(encoding)


@pytest.mark.parametrize(
    "text",
    [
        "[pools.a]\ncpus = 4 # note",
        "[pools.a]\ncpus = 4\n\n# note\n[pools.b]\n",
        '[pools.a]\nscaling = "demand" # note\n',
        '[pools.a]\nscaling = { idle_timeout = "1m" } # note\n',
        '[pools.a]\nscaling.idle_timeout = "1m" # note\ncpus = 4\n',
        "[pools.a]\nscaling.wait_price = 2 # note\ncpus = 4\nscaling.spare_workers = 1\n",
        "[pools]\na = { cpus = 4 } # note\n",
        "pools.a.cpus = 4 # note\npools.a.max_workers = 4\n[controller]\n",
        '[pools.a.provider] # note\nkind = "local"\n',
        '[pools.a]\n[[pools.a.schedules]]\ncron = "0 8 * * *" # note\n',
        "[pools.a]\ncpus = 4\n[pools.b]\n[controller] # note\n[pools.a.scaling]\nwait_price = 2\n",
        '[pools.a]\ncpus = 4\n[controller] # note\n[pools.a.provider]\nkind = "local"\n',
    ],
)
def test_every_way_to_lay_out_a_pool_is_edited(path, text):
    path.write_text(text)
    ConfigurationFile(path).write(CHANGES)
    old, new = tomllib.loads(text), tomllib.loads(path.read_text())
    assert new["pools"]["a"].pop("scaling").items() >= CHANGES["a"].items()
    old["pools"]["a"].pop("scaling", None)
    assert new == old
    assert "# note" in path.read_text()


def test_the_diff_shows_the_change_and_makes_none(path):
    lines = ConfigurationFile(path).diff(CHANGES).splitlines()[2:]
    assert [line for line in lines if line[0] in "+-"] == [
        '-idle_timeout = "1m"   # a guess',
        '+idle_timeout = "5m"   # a guess',
        "+spare_workers = 2",
    ]
    assert path.read_text() == BEFORE


def test_a_link_stays_a_link_and_the_file_keeps_its_permissions(path, tmp_path):
    path.chmod(0o640)
    (link := tmp_path / "link.toml").symlink_to(path)
    ConfigurationFile(link).write(CHANGES)
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (True, AFTER, 0o640)
    assert set(tmp_path.iterdir()) == {link, path}


def test_an_edit_made_during_the_search_is_not_lost(path):
    file = ConfigurationFile(path)
    path.write_text(BEFORE + "# mine\n")
    with pytest.raises(InputError, match="changed during the search"):
        file.write(CHANGES)
    assert path.read_text().endswith("# mine\n")


def test_a_failed_write_leaves_the_file_whole(path, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        ConfigurationFile(path).write(CHANGES)
    assert (path.read_text(), list(tmp_path.iterdir())) == (BEFORE, [path])


def test_a_variable_that_would_override_the_result_is_named(path, monkeypatch):
    monkeypatch.setenv("SLOTWISE_POOLS__A__SCALING__IDLE_TIMEOUT", "1s")
    with pytest.raises(InputError, match="SLOTWISE_POOLS__A__SCALING__IDLE_TIMEOUT would override"):
        ConfigurationFile(path)
