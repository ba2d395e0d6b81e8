"""The limit on open files. slotwise's own processes raise theirs, and tasks keep the user's."""

import os
import resource
from contextlib import suppress

ORIGINAL_LIMIT = "SLOTWISE_OPEN_FILES"
"""In the environment, which goes wherever the raised limit does: to a local worker, or through `sbatch`."""
_ENOUGH = 1 << 20  # Linux's usual ceiling, for where the hard limit is infinite.


def raise_limit() -> tuple[int, int]:
    """Returns the user's soft limit, and this process's from now on."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, _ENOUGH if hard < 0 else hard), hard))
    raised, noted = resource.getrlimit(resource.RLIMIT_NOFILE)[0], os.environ.get(ORIGINAL_LIMIT, "")
    original = min(int(noted), soft) if noted.isdecimal() else soft
    os.environ[ORIGINAL_LIMIT] = str(original)
    return original, raised
