"""Users' edits, with roles for agents and ranges for numbers, turned into constraints for one window."""

import math
from dataclasses import dataclass, field

import numpy as np

from hardmile.engine.scene.constraints import Constraint, Lifecycle, MetaAction, Spawn, SpeedIntent
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Category

from .diagnosis import Failure
from .references import Reference
from .surroundings import FIRST_FRAME_S, ROLES, Surroundings
from .unit import Edit, Seed

Range = tuple[float, float]

OPEN_SPAN_S = 12.0  # longer than any sample lasts
_SPANS_S: dict[MetaAction | None, float] = {
    MetaAction.LANE_CHANGE_LEFT: 3.5,
    MetaAction.LANE_CHANGE_RIGHT: 3.5,
    MetaAction.BYPASS_LEFT: 6.0,
    MetaAction.BYPASS_RIGHT: 6.0,
}


@dataclass(frozen=True)
class SpawnTemplate:
    category: Category
    ahead_m: Range
    left_m: Range
    heading_deg: Range
    speed_mps: Range
    size_m: tuple[float, float, float]

    def draw(self, around: Surroundings, start_s: float, rng: np.random.Generator) -> Spawn:
        step = min(round((start_s - FIRST_FRAME_S) / STEP_S), around.log.steps - 1)
        ego_m = around.locate(around.log.poses[around.seed.window.ego, step][None])[0, 0]
        x, y, heading = around.pose_at(ego_m + rng.uniform(*self.ahead_m), rng.uniform(*self.left_m)).tolist()
        pose = (x, y, heading + math.radians(rng.uniform(*self.heading_deg)))
        return Spawn(self.category, pose, rng.uniform(*self.speed_mps), self.size_m)


@dataclass(frozen=True)
class ConstraintTemplate:
    agent: str  # a role, a track's id, or the name of an entering agent
    start_s: Range
    end_s: Range | None
    lifecycle: Lifecycle | None
    action: MetaAction | None
    speed: SpeedIntent | None
    other: str | None
    acceleration_mps2: Range | None
    spawn: SpawnTemplate | None

    def draw(self, around: Surroundings, ids: dict[str, str], rng: np.random.Generator) -> Constraint:
        start_s = rng.uniform(*self.start_s)
        return Constraint(
            ids[self.agent],
            start_s,
            rng.uniform(*self.end_s) if self.end_s else start_s + _SPANS_S.get(self.action, OPEN_SPAN_S),
            self.lifecycle,
            self.action,
            self.speed,
            self.other and ids[self.other],
            rng.uniform(*self.acceleration_mps2) if self.acceleration_mps2 else None,
            self.spawn.draw(around, start_s, rng) if self.spawn else None,
        )


@dataclass(frozen=True)
class EditTemplate:
    name: str
    constraints: tuple[ConstraintTemplate, ...]
    failures: tuple[Failure, ...]
    scene: str | None
    ego: str | None
    step: int | None
    swapped: tuple[str, ...] = field(default=(), repr=False)
    references: tuple[tuple[str, Reference], ...] = field(default=(), repr=False)

    def applies_to(self, scene: Scene, seed: Seed) -> bool:
        window = seed.window
        asked = (self.scene, scene.id), (self.ego, scene.tracks.ids[window.ego]), (self.step, window.step)
        return seed.diagnosis.kind in self.failures and all(want in (None, found) for want, found in asked)

    def draw(self, around: Surroundings, rng: np.random.Generator) -> Edit | str:
        ids = {}
        for name in (*(name for c in self.constraints for name in (c.agent, c.other) if name), *self.swapped):
            if (found := around.in_role(name) if name in ROLES else name) is None:
                return f"{self.name}: this window has no `{name}` agent"
            ids[name] = found
        constraints = tuple(constraint.draw(around, ids, rng) for constraint in self.constraints)
        swapped = tuple(dict.fromkeys(ids[name] for name in self.swapped))
        return Edit(self.name, constraints, swapped, tuple((ids[name], r) for name, r in self.references))


@dataclass(frozen=True)
class TemplateEditor:
    templates: tuple[EditTemplate, ...]

    def meaning(self) -> str:
        """What a run's identity hashes. Looks come last, so that it is stable for files that have none."""
        swaps = [template.swapped for template in self.templates]
        images = [template.references for template in self.templates]
        return repr(self) + "".join(repr(looks) for looks in (swaps, images) if any(looks))

    @property
    def has_images(self) -> bool:
        return any(template.references for template in self.templates)

    def applies_to(self, scene: Scene, seed: Seed) -> bool:
        return any(template.applies_to(scene, seed) for template in self.templates)

    def propose(self, around: Surroundings, rng: np.random.Generator) -> Edit | str:
        fitting = [template for template in self.templates if template.applies_to(around.scene, around.seed)]
        drawn = [fitting[index].draw(around, rng) for index in rng.permutation(len(fitting))]
        return next((edit for edit in drawn if isinstance(edit, Edit)), drawn[0])
