"""Filesystems, atomic writes and format versions."""

from .copies import local_copy
from .errors import BadInput, HardmileError, StorageFault, raise_if_fault
from .folder import Folder
from .formats import TableFormat, read_footer
from .locations import Location, exists
from .uris import is_uri, shown

__all__ = [
    "BadInput",
    "Folder",
    "HardmileError",
    "Location",
    "StorageFault",
    "TableFormat",
    "exists",
    "is_uri",
    "local_copy",
    "raise_if_fault",
    "read_footer",
    "shown",
]
