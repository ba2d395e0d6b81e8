import shutil
import socket

from slotwise.config.settings import Settings
from slotwise.service.service import Service


def test_a_backup_restored_to_the_same_path_on_another_host_can_take_over(tmp_path, monkeypatch):
    settings, folder = Settings.model_validate({"pools": {"main": {"mode": "observe"}}}), tmp_path / "state"
    with Service(folder, settings) as service:
        service.start()
    shutil.copytree(folder.rename(tmp_path / "lost"), folder)
    monkeypatch.setattr(socket, "gethostname", lambda: "another-host")
    with Service(folder, settings) as service:
        assert service.controller.tasks.stood_down
    with Service(folder, settings, take_over=True) as service:
        assert service.controller.tasks.stood_down is None
