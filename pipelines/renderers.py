"""From `renderer=` to the stages that render, and what of them decides the rows."""

import hashlib
import importlib.util
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from hardmile.actors.serving import ServedModel
from hardmile.actors.splat_stages import Reconstruct, RenderSplats, RequirePictures
from hardmile.actors.stages import Needs, Render, Resident, Stage
from hardmile.actors.world_stages import CheckWorld, RenderWorld
from hardmile.engine.editing.bounds import AnyBounds, Bounds, CameraBounds
from hardmile.engine.planners import Senses
from hardmile.engine.rendering import LayoutRenderer
from hardmile.engine.scene.scene import Scene
from hardmile.engine.shards import QUALITY, RECONSTRUCTIONS, read_rows
from hardmile.engine.storage import Folder, HardmileError, shown

from .config import LEAST_SPLAT_WIDTH, WORLD_RENDERERS, GenerateConfig, IngestConfig
from .progress import say
from .quotas import MOST_PER_UNIT
from .resuming import stored_manifest
from .world_renderer import served_renderer

if TYPE_CHECKING:
    from hardmile.engine.splatting import SplatRenderer

_MOST_LENDERS = 16
_PLAIN_WIDTH = 400


@dataclass(frozen=True)
class Rendering:
    identity: Mapping[str, Any]
    checks: list[Stage] = field(default_factory=list)  # before mining
    splats: list[Stage] = field(default_factory=list)  # before probing, as coverage refuses some variants
    frames: list[Stage] = field(default_factory=list)  # as late as the planner allows
    most_per_unit: int = MOST_PER_UNIT
    bounds: Callable[[Scene], AnyBounds | None] | None = None
    served: ServedModel | None = None


def plan_rendering(config: GenerateConfig, planner: Senses, reference_images: bool = False) -> Rendering:
    own, name = config.renderer, _renderer_name(config, planner)
    if reference_images and name != "world":
        raise HardmileError(
            f"{shown(config.edits or '')} gives an agent an `image`, "
            f"which renderer={name} cannot show; use renderer=world"
        )
    if name == "none":
        return Rendering({"name": "none"})
    frames = max(own.frames, planner.sensor_frames)
    identity: dict[str, Any] = {"name": name, "width": own.width, "frames": own.frames}
    build = partial(LayoutRenderer, own.width)
    build()  # a wrong setting shows here, before any work
    if name == "layout":
        return Rendering(identity, frames=[Render(Resident(build), name, frames)])

    # Photographs take far more of a worker's memory than schematic frames.
    most_per_unit = max(int(MOST_PER_UNIT / frames / max(own.width / _PLAIN_WIDTH, 1) ** 2), 2)
    if name in WORLD_RENDERERS:
        renderer, served, weights = served_renderer(config, planner)
        identity |= {
            key: getattr(own, key) for key in ("unedited_share", "steps", "guidance", "prompt", "caching")
        }
        town_only, needs = name == "world" and not own.weights, Needs("planner", config.planner.gpus)
        return Rendering(
            identity | {"weights": weights.split()[-1]},
            [CheckWorld(renderer, planner.sensors, town_only, needs=needs)],
            frames=[RenderWorld(renderer, name, weights, frames, bool(planner.sensors))],
            most_per_unit=most_per_unit,
            bounds=lambda scene: CameraBounds(renderer.cameras(scene)),
            served=served,
        )

    identity |= {key: getattr(own, key) for key in ("passes", "min_coverage", "unedited_share")}
    more: dict[str, Any] = {"width": own.width}
    if own.reconstructions:
        run, identity["reconstructions"] = _reconstruct_run(own.reconstructions, "reconstructions")
        more["earlier"] = run / RECONSTRUCTIONS
    if own.assets:
        run, made_with = _reconstruct_run(own.assets, "assets")
        names = sorted({row.folder for row in read_rows(run, QUALITY)})[:_MOST_LENDERS]
        more["lenders"] = tuple(run / RECONSTRUCTIONS / name for name in names)
        identity["assets"] = _digest(made_with, names)
    settings = {"width": max(own.width, LEAST_SPLAT_WIDTH), "passes": own.passes, "seed": config.seed}
    splats, needs = resident_splats(config, settings, own.gpus, **more), Needs("renderer", own.gpus)
    # A planner with sensors never meets schematic frames unasked.
    required = name == "splat" or bool(planner.sensors)
    return Rendering(
        identity,
        [RequirePictures(needs=Needs("planner", config.planner.gpus))] if required else [],
        [
            Reconstruct(splats, needs=needs),
            RenderSplats(splats, frames, own.min_coverage, bool(planner.sensors), needs=needs),
        ],
        [] if required else [Render(Resident(build), "layout", frames, skips_pictured=True)],
        most_per_unit,
        lambda scene: Bounds(scene) if scene.pictured else None,
    )


def _renderer_name(config: GenerateConfig, planner: Senses) -> str:
    name = config.renderer.name
    if planner.sensors and name == "none":
        raise HardmileError(
            f"the planner reads {', '.join(planner.sensors)}, and an edited scene has no logged pictures; "
            "pass renderer=splat, or renderer=layout if the planner should see schematic frames"
        )
    if name == "auto" and not planner.sensors:
        root = Folder.at(config.out)
        stored = stored_manifest(root, "generate", set())
        if stored and stored["identity"].get("renderer.name") == "layout":
            say(f"{root} was begun with layout frames, and goes on with those.")
            return "layout"
    return name


def _reconstruct_run(location: str, key: str) -> tuple[Folder, str]:
    """The run's folder, and a digest of its settings."""
    run = Folder.at(location)
    stored = stored_manifest(run, "reconstruct", set()) if run.has(QUALITY.name) else None
    if not stored:
        raise HardmileError(
            f"renderer.{key}={shown(location)} is not the out= of a finished `hardmile reconstruct`"
        )
    return run, _digest(sorted(stored["identity"].items()))


def _digest(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def resident_splats(
    config: IngestConfig, settings: Mapping[str, Any], gpus: float, **more: Any
) -> "Resident[SplatRenderer]":
    if gpus and not config.dry_run and not importlib.util.find_spec("gsplat"):
        raise HardmileError("splatting on a GPU needs gsplat; pip install '.[cuda]'")
    folder, device = Folder.at(config.out) / RECONSTRUCTIONS, "cuda" if gpus else "cpu"
    return Resident(partial(_build_splats, settings, folder=folder, device=device, **more))


def _build_splats(settings: Mapping[str, Any], **more: Any) -> "SplatRenderer":
    from hardmile.engine.splatting import Settings, SplatRenderer

    return SplatRenderer(settings=Settings(**settings), **more)
