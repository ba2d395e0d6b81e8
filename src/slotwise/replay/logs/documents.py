"""JSON, read into typed structures."""

from typing import Annotated, TypeVar

import msgspec

from slotwise.model.errors import InputError

_T = TypeVar("_T")

Amount = Annotated[float, msgspec.Meta(ge=-1, le=1e15)]


def parse(text: str, shape: type[_T], place: str) -> _T:
    """Raises InputError. Fields that `shape` does not name are skipped, and cost no memory."""
    try:
        return msgspec.json.decode(text, type=shape, strict=False)
    except msgspec.DecodeError as error:
        raise InputError(f"{place}: {error}; use the file as it was written") from None
    except RecursionError:
        raise InputError(f"{place}: it is nested too deeply to be a log; check the file") from None
