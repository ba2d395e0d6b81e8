import pytest
import structlog

from slotwise.cli.logging import silence_logging


@pytest.fixture
def quiet():
    before = structlog.get_config()
    silence_logging()
    yield
    structlog.configure(**before)
