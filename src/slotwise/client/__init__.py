"""The Python client of the HTTP API. Standard library only, so that `slotwise submit` starts fast."""
