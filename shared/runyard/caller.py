"""On whose behalf, and from within what, a client makes its calls."""

from dataclasses import dataclass
from uuid import UUID

lazy from runyard.access.grants import Grants
lazy from runyard.stores.enlisting import Transaction


@dataclass(frozen=True)
class Caller:
    user: str
    # The team that is to own the jobs that it starts.
    team: UUID | None = None
    # Read once for a request. Otherwise they are read for each call, so that changes show at once.
    grants: Grants | None = None
    # That of the job or event being handled, and 0 outside of any.
    depth: int = 0
    # Within a synchronous step or a parent flow's call, what is submitted joins this.
    transaction: Transaction | None = None
    parent_id: UUID | None = None

    def joining(self, given: Transaction | None) -> Transaction | None:
        return self.transaction if given is None else given
