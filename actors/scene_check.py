"""Which scenes can be read, found on all cores. This module is light, as each task's worker imports it."""

from collections.abc import Sequence

from hardmile.engine.logs import LogEntry
from hardmile.engine.scene.scene import Scene
from hardmile.engine.storage import BadInput

from .embedded_ray import worker_environment


def defects_of(entries: Sequence[LogEntry], for_pictures: bool = False) -> list[BadInput | None]:
    """Ray must be running."""
    import ray

    check = ray.remote(_defect).options(runtime_env={"env_vars": worker_environment()})
    return ray.get([check.remote(entry, for_pictures) for entry in entries])


def _defect(entry: LogEntry, for_pictures: bool) -> BadInput | None:
    try:
        scene = entry.load(for_planning=not for_pictures)
        if for_pictures:
            _check_pictures(scene)
    except BadInput as error:
        return error
    return None


def _check_pictures(scene: Scene) -> None:
    """Decodes them all, as one that is damaged would otherwise stop the run at the same step each time."""
    from hardmile.engine.world_model.clips import logged_clip, pictured_steps

    cameras, steps = pictured_steps(scene)
    if len(steps) < 2:
        raise BadInput(scene.id, "has no two moments at which all its cameras took pictures", "no_video")
    for camera in cameras:
        logged_clip(scene, [camera], steps, 16, 16)
