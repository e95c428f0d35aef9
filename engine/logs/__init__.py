"""Readers of driving logs, and the scene store. docs/logs.md describes each format."""

from .entry import LogEntry
from .finding import Logs, find_logs
from .sensor_frames import read_sensor_frames
from .store import write_scenes

__all__ = ["LogEntry", "Logs", "find_logs", "read_sensor_frames", "write_scenes"]
