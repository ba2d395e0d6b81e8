"""The contract's tests are inherited, not collected, so pytest must be told to explain their failures."""

import pytest

pytest.register_assert_rewrite("tests.providers.contract")
