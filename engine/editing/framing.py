"""The sensor frames of a variant or a control, from any renderer."""

from dataclasses import replace

import numpy as np

from hardmile.engine.scene.conventions import POSE_STRIDE, STEP_S
from hardmile.engine.scene.geometry import transform
from hardmile.engine.scene.protocols import SceneRenderer
from hardmile.engine.scene.road_map import Lights
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import SensorFrames
from hardmile.engine.scene.snapshot import NOW
from hardmile.engine.storage import BadInput
from hardmile.engine.world_model.renderer import WorldSceneRenderer

from .takes import take_of
from .unit import Control, Refusal, Unit, Variant


def render_variants(
    unit: Unit, scene: Scene, renderer: SceneRenderer, name: str, frames: int, min_coverage: float = 0.0
) -> None:
    """`frames` are at 2 Hz, and end at the present. Drops the variants whose splats fall short."""
    kept = []
    for variant in unit.variants:
        try:
            variant.frames, variant.renderer = _frames_of(variant, scene, renderer, frames), name
            refusal = _unfit(variant, variant.frames, min_coverage) if variant.frames.coverage.size else None
            if not refusal and (control := variant.control) and not control.frames.cameras:
                control.frames = _frames_of(control, scene, renderer, frames)
        except BadInput as error:
            if error.reason != "guardrail":  # which refuses one video, and says nothing of the log
                raise
            refusal = Refusal(error.reason, error.cause)
        if refusal:
            unit.reject("render", refusal.reason, refusal.cause, variant.seed.window, edit=variant.edit.name)
        else:
            kept.append(variant)
    unit.variants = kept


def _unfit(variant: Variant, frames: SensorFrames, min_coverage: float) -> Refusal | None:
    if frames.coverage.min() < min_coverage:
        camera = frames.cameras[frames.coverage.argmin()].camera.name
        return Refusal("out_of_bounds", f"the log supports {frames.coverage.min():.0%} of {camera}'s view")
    # The earlier gates know only boxes, and a reconstruction has walls and bushes too.
    agents, pictures = variant.snapshot.agents, [f.agent_indices() for f in frames.cameras if f.time_s == 0]
    for index in np.flatnonzero(np.isin(agents.ids, variant.edit.named) & agents.valid[:, NOW]):
        if not any((picture == index).any() for picture in pictures):
            return Refusal("cause_not_visible", f"{agents.ids[index]} is in none of the pictures")
    return None


def _new_looks(variant: Variant, scene: Scene) -> dict[str, str]:
    """Names that no log has, so that an added or swapped agent looks different in each variant."""
    renamed = (set(variant.snapshot.agents.ids) - set(scene.tracks.ids)) | set(variant.edit.swapped)
    return {agent: f"{variant.id}\n{agent}" for agent in renamed}


def _frames_of(
    subject: Variant | Control, scene: Scene, renderer: SceneRenderer, frames: int
) -> SensorFrames:
    offsets = POSE_STRIDE * np.arange(1 - frames, 1)
    times_s = [round(offset * STEP_S, 3) for offset in offsets.tolist()]
    if isinstance(renderer, WorldSceneRenderer):
        take = take_of(subject, scene)
        key = subject.id if isinstance(subject, Variant) else f"{scene.id} {subject.present_step}"
        return renderer.film(take, take.agents.steps - 1 + offsets, times_s, key)
    names = _new_looks(subject, scene) if isinstance(subject, Variant) else {}
    snapshot, steps = subject.snapshot, NOW + offsets
    agents = snapshot.agents
    agents = replace(
        agents,
        ids=tuple(names.get(agent, agent) for agent in agents.ids),
        poses=agents.poses[:, steps],
        velocities=agents.velocities[:, steps],
        valid=agents.valid[:, steps],
    )
    lights = scene.lights.during(subject.present_step - NOW, NOW + 1)
    return renderer.render(
        agents.transformed(snapshot.world_from_ego),
        Lights(lights.lanes, lights.states[:, steps]),
        transform(snapshot.world_from_ego, snapshot.ego_history[steps, :3]),
        times_s,
    )
