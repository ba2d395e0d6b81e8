import pytest

from tests.agent.scripted import Controller


@pytest.fixture
def new_controller(tmp_path):
    made = []

    def make(**terms):
        made.append(Controller(tmp_path, **terms))
        return made[-1]

    yield make
    for controller in made:
        controller.close()
