"""Who a token says that its bearer is."""

import hmac
from dataclasses import dataclass
from enum import Enum, auto

from slotwise.model.ownership import AGENT_TOKEN_FILE, READ_TOKEN_FILE, TOKEN_FILE
from slotwise.store.folder import StateFolder


class Role(Enum):
    FULL = auto()
    READ = auto()
    AGENT = auto()
    SUPERVISOR = auto()


@dataclass(frozen=True, slots=True)
class Bearer:
    role: Role
    task: int | None = None
    attempt: int | None = None


class Tokens:
    def __init__(self, folder: StateFolder) -> None:
        self.full = folder.token(TOKEN_FILE)
        self.read = folder.token(READ_TOKEN_FILE)
        self.agent = folder.token(AGENT_TOKEN_FILE)

    def for_attempt(self, task: int, attempt: int) -> str:
        """Returns a supervisor's or a call's token. It is derived, so it outlives a restart unstored."""
        claim = f"{task}.{attempt}"
        return f"{claim}.{hmac.new(self.full.encode(), claim.encode(), 'sha256').hexdigest()}"

    def bearer(self, token: str) -> Bearer | None:
        if not token.isascii():
            return None
        for known, role in ((self.full, Role.FULL), (self.read, Role.READ), (self.agent, Role.AGENT)):
            if hmac.compare_digest(token.encode(), known.encode()):
                return Bearer(role)
        claim = token.split(".")[:2]
        if len(claim) == 2 and all(part.isdigit() and len(part) < 19 for part in claim):
            task, attempt = map(int, claim)
            if hmac.compare_digest(token, self.for_attempt(task, attempt)):
                return Bearer(Role.SUPERVISOR, task, attempt)
        return None
