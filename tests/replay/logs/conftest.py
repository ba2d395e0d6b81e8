import pytest

from slotwise.replay.logs import read_log


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Reads text or bytes as a log, from a file whose name gives nothing away."""
    path = tmp_path_factory.mktemp("logs") / "log"

    def read(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_log(path, **options)

    return read
