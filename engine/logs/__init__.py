"""Readers of driving logs, and the scene store. docs/logs.md describes each format."""

from .entry import LogEntry
from .finding import Logs, find_logs

__all__ = ["LogEntry", "Logs", "find_logs"]
