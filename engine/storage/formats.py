"""Versioned Parquet tables: each file names its format and version in its footer."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from .checksums import matches_checksum, stored_checksum, write_sealed
from .columns import Record
from .errors import BadInput
from .folder import Folder

_FOOTER_KEY = b"hardmile"


def read_footer(file: pq.ParquetFile) -> dict[str, Any]:
    """What Hardmile noted in a Parquet file; empty for a file that it did not write."""
    return json.loads((file.metadata.metadata or {}).get(_FOOTER_KEY, b"{}"))


def first_checksum(file: pq.ParquetFile) -> str:
    """The checksum by which others know the file. It outlasts upgrades, and is empty if there was none."""
    return read_footer(file).get("first_checksum", stored_checksum(file))


@dataclass(frozen=True)
class TableFormat:
    name: str
    version: int
    record: Record
    added: Mapping[str, Any] = field(default_factory=dict)  # columns that older files lack, and their value

    def completed(self, table: pa.Table, columns: Sequence[str] | None = None) -> pa.Table:
        """Rows of any version as this one's, with those columns or all."""
        wanted = list(self.record.fields if columns is None else columns)
        missing = [name for name in wanted if name in self.added and name not in table.column_names]
        for name in missing:
            table = table.append_column(name, self.record.fields[name].pack([self.added[name]] * len(table)))
        return table.select(wanted) if missing else table

    def upgrade(self, folder: Folder, name: str) -> None:
        """Replaces an older file, so that one folder's files can be read as one table."""
        with self.open(folder, name) as file:
            footer = read_footer(file)
            if footer["version"] < self.version:
                # A new checksum would hide the damage.
                if stored_checksum(file) and not matches_checksum(file, folder.open(name)):
                    raise BadInput(folder / name, "does not match its checksum; run `hardmile verify`")
                notes = footer | {"version": self.version, "first_checksum": first_checksum(file)}
                self.write(folder, name, map(file.read_row_group, range(file.num_row_groups)), **notes)

    def table(self, values: Sequence[Any]) -> pa.Table:
        return pa.Table.from_batches([pa.RecordBatch.from_struct_array(self.record.pack(values))])

    def values(self, table: pa.Table | pa.RecordBatch) -> Iterator[Any]:
        for batch in table.to_batches() if isinstance(table, pa.Table) else [table]:
            rows = batch.to_struct_array()
            yield from (self.record.unpack(rows, row) for row in range(len(rows)))

    def write(self, folder: Folder, name: str, tables: Iterable[pa.Table], **notes: Any) -> str:
        """Publishes a file with a row group for each table and `notes` in its footer. Gives its checksum."""
        footer = json.dumps({"format": self.name, "version": self.version, **notes})
        schema = self.table([]).schema.with_metadata({_FOOTER_KEY: footer})
        # Dictionaries and statistics cost most of the writing time on float arrays, and help only scalars.
        scalars = [column.name for column in schema if not pa.types.is_nested(column.type)]
        with folder.publish(name) as stream:
            return write_sealed(
                stream,
                schema,
                (self.completed(table) for table in tables if len(table)),
                compression="zstd",
                use_dictionary=scalars,
                write_statistics=scalars,
                write_page_checksum=True,
            )

    def open(self, folder: Folder, name: str) -> pq.ParquetFile:
        """Opens a file after checking that this release can read it."""
        try:
            # Without the buffer, each column of a row group is one request to an object store.
            file = pq.ParquetFile(
                folder.open(name), pre_buffer=not folder.is_local, page_checksum_verification=True
            )
        except pa.ArrowInvalid as error:
            raise BadInput(folder / name, f"not a whole Parquet file ({error})") from error
        footer = read_footer(file)
        if footer.get("format") != self.name:
            found = footer.get("format", "another program's table")
            raise BadInput(folder / name, f"expected Hardmile {self.name}, found {found}")
        if footer["version"] > self.version:
            raise BadInput(
                folder / name,
                f"{self.name} format {footer['version']} is newer than this release's {self.version}; "
                "upgrade Hardmile",
            )
        return file
