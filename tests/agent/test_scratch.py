"""Each attempt's own temporary folder."""

import os
import stat
from pathlib import Path

import pytest

from slotwise.model.tasks import Cause
from tests.support import wait_until

# Without these two capabilities, root is held to a folder's mode as anyone is.
AS_A_USER = """
import ctypes
header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
if sys.platform == "linux" and not ctypes.CDLL(None).capget(header, sets):
    sets[0] &= ~0b110
    assert not ctypes.CDLL(None).capset(header, sets)
"""
LITTER = "cd $TMPDIR; mkdir -p a/b; touch a/b/c; chmod 0 a/b; chmod 500 a .; pwd"


@pytest.fixture
def temporary(tmp_path):
    (tmp_path / "tmp").mkdir()
    return tmp_path / "tmp"


@pytest.fixture
def controller(new_controller, temporary):
    controller = new_controller()
    controller.connect_agent(env={"TMPDIR": str(temporary), "TMP": str(temporary)}, prelude=AS_A_USER)
    return controller


def folder_of(controller, key):
    return Path(wait_until(lambda: controller.output(key)).strip())


def test_attempts_have_private_folders_that_go_however_they_end(controller, temporary):
    keys = [controller.assign(f"{LITTER}; sleep 300"), controller.assign("echo $TMPDIR; sleep 300")]
    folders = [folder_of(controller, key) for key in keys]
    assert sorted(folders) == sorted(temporary.iterdir())
    assert stat.S_IMODE(folders[1].stat().st_mode) == 0o700
    controller.order(cancel=tuple(keys))
    commands = LITTER, f"{LITTER}; false", f"{LITTER}; kill -9 $$", "no-such-program"
    assert [controller.run(command).exit_status for command in commands] == [0, 1, 137, 127]
    wait_until(lambda: not any(temporary.iterdir()))


def test_attempts_that_follow_each_other_get_empty_private_folders_at_new_paths(controller, temporary):
    shown = "echo $TMPDIR $(stat -c %a $TMPDIR) $(ls -A $TMPDIR)"
    leaves = "true", "chmod 777 $TMPDIR", "true", "touch $TMPDIR/.file", "true", "true"
    keys = [controller.assign(f"{shown}; {each}", cpus=controller.hellos[0].size.cpus) for each in leaves]
    controller.result(keys[-1])
    seen = [controller.output(key).split() for key in keys]
    assert [words[1:] for words in seen] == [["700"]] * len(leaves)
    assert len({words[0] for words in seen}) == len(leaves)
    wait_until(lambda: not any(temporary.iterdir()))


def test_no_link_is_followed_out_of_the_folder(controller, temporary, tmp_path):
    kept = tmp_path / "kept"
    (kept / "inner").mkdir(parents=True)
    (kept / "file").touch(0o444)
    before = {path: path.stat().st_mode for path in (kept, *kept.iterdir())}
    controller.printed(f"ln -s {kept} $TMPDIR/link; ln {kept}/file $TMPDIR/file")
    controller.printed(f"rmdir $TMPDIR; ln -s {kept} $TMPDIR")
    wait_until(lambda: not any(temporary.iterdir()))
    assert {path: path.stat().st_mode for path in (kept, *kept.iterdir())} == before


def test_tmp_follows_and_the_tasks_own_variables_win(controller, temporary, tmp_path):
    def seen(**env):
        return controller.printed("echo $TMPDIR $TMP ${TEMP-unset}", env=env).split()

    folder, *others = seen()
    assert Path(folder).parent == temporary
    assert others == [folder, folder if "TEMP" in os.environ else "unset"]
    assert seen(TMP="/mine")[1] == "/mine"
    (own := tmp_path / "own").mkdir()
    assert seen(TMPDIR=str(own))[:2] == [str(own)] * 2
    assert own.exists()


def test_an_agent_leaves_no_folder_behind(controller, temporary):
    folder_of(controller, controller.assign(f"(cd $TMPDIR; seq 2000 | xargs touch); {LITTER}; sleep 300"))
    controller.agents[0].terminate()
    assert controller.agents[0].wait(30) == 0
    assert not any(temporary.iterdir())


def test_the_keeper_removes_the_folders_of_a_killed_agent_and_no_others(controller, temporary):
    (other := temporary / "sw00000000another").mkdir()
    folder_of(controller, controller.assign(f"{LITTER}; sleep 300"))
    controller.agents[0].kill()
    wait_until(lambda: list(temporary.iterdir()) == [other])


def test_a_worker_that_cannot_make_the_folder_loses_the_attempt(new_controller, temporary):
    controller = new_controller()
    controller.connect_agent(
        env={"TMPDIR": str(temporary)},
        prelude="import slotwise.agent.runner as runner; runner.SHORTAGE_PATIENCE = 0.2",
    )
    temporary.rmdir()
    result = controller.run("true")
    assert (result.cause, result.exit_status) == (Cause.LOST, None)
    assert str(temporary) in result.evidence
    temporary.mkdir()
    assert controller.run("true").exit_status == 0
