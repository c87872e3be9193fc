"""`Client.access`: tokens and the audit trail, on top of people and sharing."""

import secrets
from collections.abc import Callable
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select

from runyard.access.grants import grants_of, grants_query
from runyard.access.models import AuditEntry, Token
from runyard.access.people import id_of
from runyard.access.policy import CASELESS_KINDS, Policy
from runyard.access.sharing import Sharing
from runyard.errors import InvalidInput, NotFound, PermissionDenied
from runyard.stores import access_tables as tables
from runyard.stores.access_tables import system_user
from runyard.stores.connect import Stores
from runyard.values import Count, Moment, Name, account_of, checked, checked_name
lazy from runyard.client import Client

_PREFIX = "ryd_"
_LINK_LASTS, _SESSION_LASTS = timedelta(hours=1), timedelta(hours=12)
_TOKEN = tables.token
_UNKNOWN = "The token is unknown, revoked or expired."


class Access(Sharing):
    def __init__(self, stores: Stores, policy: Policy, inside: Callable[..., Client]) -> None:
        super().__init__(stores, policy)
        self._inside = inside

    def create_token(self, user: str, *, name: str = "", expires: datetime | None = None) -> str:
        """Returns the secret, which is not stored and cannot be shown again."""
        label = checked("name", Name | None, name or None) or ""
        expires = checked("expires", Moment | None, expires)
        if expires and expires <= datetime.now(expires.tzinfo):
            raise InvalidInput("expires: is in the past")
        with self._changing("create token", "user", user, label) as change:
            return _issue(change, "api", id_of(change, user, system_user), expires, name=label)

    def tokens(self, user: str | None = None) -> list[Token]:
        self._policy.require_admin("list tokens")
        listed = select(_TOKEN, system_user.c.name.label("user")).join(system_user)
        with self._stores.postgres.connect() as connection:
            if user is not None:
                listed = listed.where(_TOKEN.c.user_id == id_of(connection, user, system_user))
            rows = connection.execute(listed.where(_TOKEN.c.kind == "api").order_by("created_on"))
            return [Token.model_validate(row._asdict()) for row in rows]

    def revoke_token(self, token: str | UUID | Token) -> None:
        """Given the secret, or the token's id. Browsers that signed in with it are signed out."""
        self._policy.require_admin("manage access")
        if isinstance(token, str) and token.startswith(_PREFIX):
            which = _TOKEN.c.digest == _digest(token)
        else:
            which = _TOKEN.c.id == checked("token", UUID, getattr(token, "id", token))
        owner = select(system_user.c.name).where(system_user.c.id == _TOKEN.c.user_id)
        revoking = delete(_TOKEN).where(which).returning(_TOKEN.c.name, owner.scalar_subquery())
        with self._stores.postgres.transaction() as change:
            if not (gone := change.execute(revoking).first()):
                raise NotFound("There is no such token.")
            self._policy.audit(change, "revoke token", "user", gone[1], detail=gone[0])

    def authenticate(self, token: str, *, session: bool = False) -> Client:
        """A client for one request, with what the token's user may do at this moment."""
        valid = _valid(token, "session" if session else "api")
        holder = select(_TOKEN.c.user_id).where(valid).scalar_subquery()
        for row in self._stores.postgres.rows(grants_query(system_user.c.id == holder)):
            return self._inside(user=row.name, team=None, grants=grants_of(row))
        raise PermissionDenied(_UNKNOWN)

    def create_sign_in_link(self, user: str) -> str:
        """A secret that opens one session of the console, within the hour."""
        with self._changing("create sign-in link", "user", user) as change:
            return _issue(
                change, "link", id_of(change, user, system_user), func.now() + _LINK_LASTS
            )

    def open_session(self, token: str) -> str:
        """Exchange a token or a sign-in link for a secret that only the console accepts."""
        with self._stores.postgres.transaction() as change:
            held = select(_TOKEN).where(_valid(token, "api", "link")).with_for_update()
            if not (found := change.execute(held).first()):
                raise PermissionDenied(_UNKNOWN)
            grants_of(change.execute(grants_query(system_user.c.id == found.user_id)).one())
            expired = (_TOKEN.c.kind != "api") & (_TOKEN.c.expires_on < func.now())
            used = (_TOKEN.c.kind == "link") & (_TOKEN.c.id == found.id)
            change.execute(delete(_TOKEN).where(expired | used))
            parent, cap = (found.id, found.expires_on) if found.kind == "api" else (None, None)
            ends = func.least(func.now() + _SESSION_LASTS, cap)
            return _issue(change, "session", found.user_id, ends, parent_id=parent)

    def close_session(self, session: str) -> None:
        self._stores.postgres.execute(delete(_TOKEN).where(_valid(session, "session")))

    def audit(
        self,
        *,
        actor: str | None = None,
        subject: str | UUID | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[AuditEntry]:
        """Newest first. A `subject` is an id, or the name of a machine, group, user and so on."""
        self._policy.require_admin("read the audit trail")
        entry = tables.audit.c
        page = select(tables.audit).order_by(entry.id.desc())
        if actor:
            named = system_user.c.account == account_of(checked_name("actor", actor))
            # Read first, so that Postgres knows how rare their entries are.
            found = self._stores.postgres.rows(select(system_user.c.name).where(named))
            page = page.where(entry.actor.in_([it.name for it in found]))
        if subject:
            name = checked_name("subject", str(subject))
            folded = entry.kind.in_(CASELESS_KINDS) & (entry.subject == account_of(name))
            page = page.where((entry.subject == name) | folded)
        page = page.limit(checked("limit", Count, limit)).offset(checked("offset", Count, offset))
        return [AuditEntry.model_validate(it._asdict()) for it in self._stores.postgres.rows(page)]


def _issue(change: Connection, kind: str, user: UUID, expires: Any, **values: Any) -> str:
    secret = _PREFIX + secrets.token_urlsafe(32)
    row = {"kind": kind, "user_id": user, "expires_on": expires, "name": ""} | values
    change.execute(insert(_TOKEN).values(digest=_digest(secret), **row))
    return secret


def _digest(secret: str) -> str:
    """Tokens are random and long, so a slow hash would add nothing."""
    return sha256(secret.encode(errors="replace")).hexdigest()


def _valid(secret: str, *kinds: str) -> ColumnElement[bool]:
    current = func.coalesce(_TOKEN.c.expires_on > func.now(), True)
    return (_TOKEN.c.digest == _digest(secret)) & _TOKEN.c.kind.in_(kinds) & current
