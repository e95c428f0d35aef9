"""URIs: their parts, their text without credentials, and one client for each store."""

import os
import re
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import pyarrow as pa
from pyarrow import fs

from .errors import HardmileError, StorageFault

HIDDEN = "***"
# A secret may hold a slash, which a host's port must not be taken for.
_KEYS = re.compile(r"(?<=://)[^/@:\s]*:(?!\d+/)[^@\s]*(?=@)")
_SIGNATURE = re.compile(r"(?<=[?&]sig=)[^&\s]*")  # Azure's
_PARTS = re.compile(r"([^/]*//[^/?]*)/*([^?]*)(.*)", re.DOTALL)


def is_uri(location: object) -> bool:
    return "://" in str(location)


def shown(text: object) -> str:
    """The text, with *** for the credentials of any URI in it."""
    return _SIGNATURE.sub(HIDDEN, _KEYS.sub(HIDDEN, str(text)))


class Uri(NamedTuple):
    root: str  # s3://bucket
    key: str  # unescaped, with no slash at either end
    query: str  # with its question mark

    @classmethod
    def of(cls, text: str) -> "Uri":
        if not (parts := _PARTS.match(_KEYS.sub(lambda keys: quote(keys[0], safe=":%"), text))):
            raise HardmileError(f"{shown(text)} is neither a path nor a URI such as s3://bucket/folder")
        return cls(parts[1], unquote(parts[2]).rstrip("/"), parts[3])

    def __str__(self) -> str:
        key = self.key.replace("%", "%25").replace("?", "%3F")
        return f"{self.root}{'/' if key else ''}{key}{self.query}"


@dataclass(frozen=True)
class Store:
    """A process that has met a store, if only in a pickle, finds it again by its text without credentials."""

    top: Uri  # without credentials
    prefix: str  # of each path in `filesystem`
    filesystem: fs.FileSystem

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.top, self.prefix, self.filesystem)

    def text_of(self, path: str) -> str:
        return str(self.top._replace(key=f"{path}/".removeprefix(self.prefix).rstrip("/")))


_met: dict[tuple[Uri, object], Store] = {}


def store_of(uri: Uri) -> Store:
    top, settings = uri._replace(key=""), _settings()
    if not (store := _met.get((top, settings))):
        store = _connect(top, settings)
        _met[store.top, settings] = store
    return store


def _settings() -> object:
    """What a client takes from the environment, which a long-lived process may change."""
    return frozenset((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))


@cache
def _connect(top: Uri, _settings: object) -> Store:
    hidden = Uri.of(shown(top))
    try:
        # Credentials that this process was never given are left to its environment.
        filesystem, path = fs.FileSystem.from_uri(f"{top.root.replace(f'{HIDDEN}@', '')}/{top.query}")
    except (pa.ArrowException, ValueError) as error:
        raise HardmileError(f"{hidden}: {shown(error)}") from None
    except OSError as error:
        raise StorageFault(f"{hidden}: {shown(error)}") from None
    return Store(hidden, path and f"{path.rstrip('/')}/", filesystem)


def _unpickled(*fields: Any) -> Store:
    store = Store(*fields)
    _met.setdefault((store.top, _settings()), store)
    return store
