"""Filesystems, atomic writes and format versions."""

from .errors import BadInput, HardmileError, StorageFault
from .folder import Folder
from .formats import TableFormat, read_footer

__all__ = ["BadInput", "Folder", "HardmileError", "StorageFault", "TableFormat", "read_footer"]
