"""`hardmile ingest`: logs of any format into the scene store."""

from typing import Any

from .config import IngestConfig
from .job import Job
from .settings import resolve


def ingest(**settings: Any) -> dict[str, Any]:
    """Takes the keys of the command line, and returns the summary."""
    return Job("ingest", resolve(IngestConfig, settings)).run()
