"""Which scenes can be read, found on all cores. This module is light, as each task's worker imports it."""

from collections.abc import Sequence

from hardmile.engine.logs import LogEntry
from hardmile.engine.storage import BadInput

from .embedded_ray import worker_environment


def defects_of(entries: Sequence[LogEntry]) -> list[BadInput | None]:
    """Ray must be running."""
    import ray

    check = ray.remote(_defect).options(runtime_env={"env_vars": worker_environment()})
    return ray.get([check.remote(entry) for entry in entries])


def _defect(entry: LogEntry) -> BadInput | None:
    try:
        entry.load()
    except BadInput as error:
        return error
    return None
