"""An agent's own account of a machine's slots and sessions, which holds whatever Redis says."""

from collections.abc import Iterable

from runyard.queues.index import is_attended


class Sessions:
    def __init__(self, slots: int) -> None:
        self.version = 0
        # By ticket, in the form in which they are declared to Redis: an account and a kind.
        self.holds: dict[str, tuple[str, str]] = {}
        self._slots = slots
        self._signed_in: frozenset[str] = frozenset()
        self._executing: set[str] = set()
        self._in_use = 0

    def update(self, version: int, signed_in: Iterable[str]) -> None:
        self.version, self._signed_in = version, frozenset(signed_in)
        opened = sum(account not in self._signed_in for account, _ in self.holds.values())
        self._in_use = len(self._signed_in) + opened

    def admit(self, ticket: str, account: str, kind: str) -> bool:
        """Take a session for a run, if there really is one."""
        if is_attended(kind):
            fits = account in self._signed_in
        else:
            fits = self._in_use < self._slots and account not in self._signed_in
        if not fits or account in self._executing or ticket in self.holds:
            return False
        self.hold(ticket, account, kind)
        return True

    def hold(self, ticket: str, account: str, kind: str) -> None:
        self.holds[ticket] = account, kind
        self._in_use += account not in self._signed_in
        if account:
            self._executing.add(account)

    def release(self, ticket: str) -> None:
        account = self.holds.pop(ticket)[0]
        self._in_use -= account not in self._signed_in
        self._executing.discard(account)
