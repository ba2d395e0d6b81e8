import pytest

from tests.records.story import Story


@pytest.fixture
def story(tmp_path):
    story = Story(tmp_path)
    yield story
    story.store.close()
