"""The settings that config/ and docs/providers.md show."""

import re

import pytest

from slotwise.config.load import load_settings
from tests.support import ROOT


@pytest.mark.parametrize("kind", ["slurm", "kubernetes"])
def test_an_example_file_loads_and_its_template_exists(kind):
    providers = [pool.provider for pool in load_settings(ROOT / "config" / f"{kind}.toml").pools.values()]
    assert {provider.kind for provider in providers} == {kind}
    assert all(provider.template.is_file() for provider in providers if getattr(provider, "template", None))


@pytest.mark.parametrize("kind", ["local", "slurm", "kubernetes", "command"])
def test_a_pages_example_loads_and_the_page_names_every_key(kind, tmp_path):
    page = (ROOT / "docs/providers.md").read_text().split(f"\n## {kind.title()}\n")[1].split("\n## ")[0]
    (tmp_path / "slotwise.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    [pool] = load_settings(tmp_path / "slotwise.toml").pools.values()
    assert pool.provider.kind == kind
    assert [key for key in type(pool.provider).model_fields if f"`{key}`" not in page] == ["kind"]
