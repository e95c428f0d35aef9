"""A Parquet file that holds its own SHA-256, taken with the digest's place in the footer left blank."""

import hashlib
import io
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_KEY = b"hardmile.sha256"
_BLANK = b"-" * 64
_CHUNK_BYTES = 8 << 20


class _Sealer(io.RawIOBase):
    """Hashes what passes, and holds the footer back until its digest is known."""

    def __init__(self, stream: pa.NativeFile) -> None:
        self.stream, self.hash = stream, hashlib.sha256()
        self.held: bytearray | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.hash.update(data)
        if self.held is None:
            self.stream.write(data)
        else:
            self.held += data
        return len(data)


def write_sealed(stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table], **options: Any) -> str:
    """Writes a row group for each table, and returns the file's checksum."""
    sealer, footer = _Sealer(stream), bytearray()
    with pq.ParquetWriter(sealer, schema, **options) as writer:
        try:
            for table in tables:
                writer.write_table(table)
            writer.add_key_value_metadata({_KEY: _BLANK})
        finally:
            sealer.held = footer
    checksum, (before, _, after) = sealer.hash.hexdigest(), footer.rpartition(_BLANK)
    stream.write(bytes(before + checksum.encode() + after))
    return checksum


def stored_checksum(file: pq.ParquetFile) -> str:
    """Empty for a file from before they had one."""
    return (file.metadata.metadata or {}).get(_KEY, b"").decode(errors="replace")


def matches_checksum(file: pq.ParquetFile, stream: pa.NativeFile) -> bool:
    """Reads all of `stream`, which holds `file`."""
    size, stored = stream.size(), stored_checksum(file)
    footer_bytes = min(file.metadata.serialized_size + 8, size)
    digest = _hashed(stream, size - footer_bytes)
    digest.update(stream.read_at(footer_bytes, size - footer_bytes).replace(stored.encode(), _BLANK))
    return digest.hexdigest() == stored


def plain_checksum(stream: pa.NativeFile) -> str:
    """The SHA-256 of a file of any kind."""
    return _hashed(stream, stream.size()).hexdigest()


def _hashed(stream: pa.NativeFile, size: int) -> Any:
    digest = hashlib.sha256()
    for start in range(0, size, _CHUNK_BYTES):
        digest.update(stream.read_at(min(_CHUNK_BYTES, size - start), start))
    return digest
