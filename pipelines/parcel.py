"""The two packages of a submitted job: Hardmile itself, and the job's working folder."""

import importlib
import shutil
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from hardmile.engine.storage.errors import HardmileError

MOST_BYTES = 95 * 10**6  # Ray's dashboard takes uploads of 100 MiB

_METADATA = ("Metadata-Version", "Name", "Version", "Requires-Python", "Requires-Dist")


def copy_hardmile(folder: Path) -> Path:
    """A package of its own, which Ray unpacks at a path named by its content.

    Numba caches beside the source, so a node compiles each version of the code once, whatever the job.
    """
    for name in ("engine", "actors", "pipelines"):
        (source,) = importlib.import_module(f"hardmile.{name}").__path__
        shutil.copytree(
            source, folder / "hardmile" / name, ignore=shutil.ignore_patterns(".*", "__pycache__")
        )
    return folder / "hardmile"


def files_in(path: Path) -> Iterator[Path]:
    """The file, or all under the folder. Hidden ones are left out, since that is where secrets are kept."""
    if path.is_dir():
        for entry in sorted(path.iterdir()):
            is_loop = entry.is_symlink() and path.resolve().is_relative_to(entry.resolve())
            if not (entry.name.startswith(".") or entry.name == "__pycache__" or is_loop):
                yield from files_in(entry)
    elif path.is_file():
        yield path


def fits(path: Path) -> bool:
    """It stops counting at the limit, since a folder may hold a data set."""
    size = 0
    return all((size := size + file.stat().st_size) <= MOST_BYTES for file in files_in(path))


class Parcel:
    """The job's working folder: each file's place in it, and its source or its content."""

    def __init__(self) -> None:
        package = metadata.metadata("hardmile")
        lines = (f"{key}: {value}\n" for key in _METADATA for value in package.get_all(key, []))
        self.files: dict[Path, Path | bytes] = {
            Path(f"hardmile-{package['Version']}.dist-info/METADATA"): "".join(lines).encode()
        }

    def add(self, source: Path, place: Path) -> None:
        if not fits(source):
            raise _too_big(f"{source} is")
        self.files |= {place / file.relative_to(source): file for file in files_in(source)}

    def sizes(self) -> dict[Path, int]:
        """Of the user's files."""
        return {file: file.stat().st_size for file in self.files.values() if isinstance(file, Path)}

    def write(self, archive: Path) -> Path:
        sizes = self.sizes()
        if sum(sizes.values()) > MOST_BYTES:
            raise _too_big(
                f"the job's files, of which {max(sizes, key=sizes.__getitem__)} is the largest, are"
            )
        with zipfile.ZipFile(archive, "w") as stream:
            for place, content in sorted(self.files.items()):
                # Without dates, so that Ray knows an archive that it already has.
                entry = zipfile.ZipInfo(place.as_posix())
                stream.writestr(entry, content.read_bytes() if isinstance(content, Path) else content)
        return archive


def _too_big(subject: str) -> HardmileError:
    return HardmileError(
        f"{subject} over the {MOST_BYTES // 10**6} MB that a job can take along; put large files in an "
        "object store, or at an absolute path that every machine of the cluster has"
    )
