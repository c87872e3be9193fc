"""Settings, from `RUNYARD_*` variables, with the stores of `runyard up` as the default."""

import re
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

import platformdirs
from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from runyard.errors import InvalidInput, Unavailable
from runyard.values import first_fault

URLS_FILE = "stores.json"
_SENTINEL_EXAMPLE = "redis+sentinel://:PASSWORD@host1:26379,host2:26379/SERVICE"
_SENTINEL_URL = re.compile(
    r"(rediss?)\+sentinel://([^/?#]*@)?([^/?#@,]+(?:,[^/?#@,]+)*)/([\w.-]+)(/\d*)?(\?.*)?"
)


class StoreUrls(BaseModel, frozen=True):
    database_url: str = Field(repr=False)
    redis_url: str = Field(repr=False)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RUNYARD_", env_ignore_empty=True, frozen=True)

    database_url: str | None = Field(default=None, repr=False)
    redis_url: str | None = Field(default=None, repr=False)
    namespace: str = "runyard"
    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("runyard"))
    secrets_dir: Path | None = None
    log_format: Literal["text", "json"] = "text"
    lease_seconds: float = Field(default=30, ge=2, le=86_400)
    storage_limit_gb: float = Field(default=50, gt=0)
    stop_grace_seconds: float = Field(default=10, ge=0, le=86_400)

    @classmethod
    def load(cls, **given: Any) -> Self:
        """Read the environment. Arguments other than None take precedence."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            where, problem = first_fault(error)
            prefix = f"RUNYARD_{str(where[0]).upper()}: " if where else ""
            raise InvalidInput(prefix + problem) from None

    @property
    def secrets_folder(self) -> Path:
        return self.secrets_dir or self.home / "secrets"

    def urls(self) -> StoreUrls:
        if self.database_url and self.redis_url:
            return StoreUrls(database_url=self.database_url, redis_url=self.redis_url)
        if saved := saved_urls(self.home):
            return saved
        raise Unavailable(
            "No stores are set up. Start `runyard up`, "
            "or set RUNYARD_DATABASE_URL and RUNYARD_REDIS_URL."
        )

    def environment(self) -> dict[str, str]:
        """The variables that give a child process these settings."""
        values = self.model_dump(exclude_none=True)
        return {f"RUNYARD_{name.upper()}": str(value) for name, value in values.items()}

    @field_validator("database_url")
    @classmethod
    def _postgres_url(cls, url: str | None) -> str | None:
        return url and _checked(url, r"postgres(ql)?(\+\w+)?", "postgresql://user:PASSWORD@host/db")

    @field_validator("redis_url")
    @classmethod
    def _redis_url(cls, url: str | None) -> str | None:
        if url and "sentinel" in url.partition(":")[0]:
            for each in split_sentinels(url)[1]:
                _checked(each, "rediss?", _SENTINEL_EXAMPLE)
            return url
        return url and _checked(url, "rediss?|unix", "redis://:PASSWORD@host:6379/0")

    @field_validator("namespace")
    @classmethod
    def _identifier(cls, namespace: str) -> str:
        if not re.fullmatch(r"(?!pg_)[a-z][a-z0-9_]{0,62}", namespace):
            raise ValueError(
                "use up to 63 lower-case letters, digits and underscores, a letter first"
            )
        return namespace

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if bool(self.database_url) != bool(self.redis_url):
            raise ValueError(
                "Only one store is set. Set both RUNYARD_DATABASE_URL and RUNYARD_REDIS_URL, "
                "or neither to use the stores of `runyard up`."
            )
        return self


def saved_urls(home: Path) -> StoreUrls | None:
    """Those of the embedded stores in this folder, if it has any."""
    try:
        return StoreUrls.model_validate_json((home / URLS_FILE).read_bytes())
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Unavailable(f"Cannot read {home / URLS_FILE}: {error.strerror}.") from None
    except ValidationError:
        raise Unavailable(f"{home / URLS_FILE} is damaged. Restore it from a backup.") from None


def _checked(url: str, schemes: str, example: str) -> str:
    """Refuse a URL whose password a driver would misread, and then quote, as a host or port."""
    try:
        parts = urlsplit(url)
        _ = parts.port
        sound = url.count("@") == parts.netloc.count("@") <= 1 and re.match(f"({schemes})://", url)
    except ValueError:
        sound = None
    if not sound:
        raise ValueError(f"expected a URL like {example}, with any @ / ? # in it percent-encoded")
    return url


def split_sentinels(url: str) -> tuple[str | None, list[str]]:
    """The service that a Sentinel URL names, and a plain URL for each host. Others have none."""
    if not (found := _SENTINEL_URL.fullmatch(url)):
        return None, [url]
    scheme, login, hosts, service, database, options = found.groups("")
    return service, [f"{scheme}://{login}{host}{database}{options}" for host in hosts.split(",")]


def address_of(url: str) -> str:
    """Where a URL points, without its credentials."""
    return re.split("[?#]", url.partition("://")[2])[0].rpartition("@")[2]
