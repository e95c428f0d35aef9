"""Whether a sample is what its row says: the same scores, a label that passes the gates, whole frames."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from hardmile.engine.editing.diagnosis import sub_scores
from hardmile.engine.editing.label_gates import broken_rule, scores_well
from hardmile.engine.scene.sensors import CameraFrame
from hardmile.engine.scoring import PdmScorer
from hardmile.engine.shards import Sample

from .findings import brief

_TOLERANCE = 1e-6  # the last bits differ between machines
_LANE_COLUMNS = ("centerlines", "left_boundaries", "right_boundaries", "in_intersection", "for_vehicles")


def sample_faults(sample: Sample) -> Iterator[tuple[str, str]]:
    """The kind and the cause of each."""
    if cause := _misshapen(sample):
        yield "value", cause
        return
    yield from _label_faults(sample)
    if (sample.renderer == "none") == bool(sample.cameras or sample.lidars):
        yield "frames", f"has {len(sample.cameras)} pictures from renderer={sample.renderer}"
    if len(sample.coverage) not in (0, len(sample.cameras)):
        yield "frames", f"has {len(sample.cameras)} pictures and the coverage of {len(sample.coverage)}"
    for frame in sample.cameras:
        for cause in _picture_faults(frame, len(sample.agents)):
            yield "frames", f"{frame.camera.name} at {frame.time_s:g} s: {cause}"
    for sweep in sample.lidars:
        if not ((sweep.points[:, 3] >= 0) & (sweep.points[:, 3] <= 1)).all():
            yield "frames", f"{sweep.lidar.name} at {sweep.time_s:g} s: an intensity is outside 0 to 1"


def _misshapen(sample: Sample) -> str:
    """The gates' kernels do not check their indices."""
    if len({len(values) for values in vars(sample.agents).values()}) > 1:
        return "the fields of agents differ in length"
    lanes = (getattr(sample.map, name) for name in ("lane_ids", "speed_limits_mps", *_LANE_COLUMNS))
    if len(set(map(len, lanes))) > 1:
        return "the fields of map differ in their number of lanes"
    return ""


def _label_faults(sample: Sample) -> Iterator[tuple[str, str]]:
    scores = PdmScorer(**sample.scoring_scene()).score([sample.trajectory, sample.planner_trajectory])
    for plan, owner in enumerate(("trajectory", "planner")):
        stored = {"pdms": getattr(sample, f"{owner}_pdms"), **vars(getattr(sample, f"{owner}_scores"))}
        again = {name: float(getattr(scores, name)[plan]) for name in stored}
        if changed := [name for name in stored if not abs(stored[name] - again[name]) <= _TOLERANCE]:
            pairs = (f"{name} {again[name]:.7g}, not the stored {stored[name]:.7g}" for name in changed)
            yield "score", f"{'the planner' if plan else 'the label'} scores {'; '.join(pairs)}"
    everyone, bypass = np.ones(len(sample.agents), bool), sample.maneuver == "bypass"
    if not scores_well(scores)[0]:
        yield "gate", f"the label scores too low: PDMS {scores.pdms[0]:.3f}, {sub_scores(scores, 0)}"
    elif rule := broken_rule(sample, sample.trajectory, scores.states[0], everyone, bypass):
        yield "gate", f"the label fails the gate `{rule}`"


def _picture_faults(frame: CameraFrame, agents: int) -> Iterator[str]:
    size = frame.camera.width, frame.camera.height
    for name in ("image", *(name for name in ("depth", "instances") if getattr(frame, name))):
        try:
            picture = Image.open(io.BytesIO(getattr(frame, name)), formats=("PNG", "JPEG"))
            picture.load()
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            yield f"{name} does not decode ({brief(error).partition(' <')[0]})"
            continue
        if picture.size != size:
            yield f"{name} is {picture.width} x {picture.height}, and its camera {size[0]} x {size[1]}"
        elif name == "instances" and (most := np.asarray(picture).max()) > agents:
            yield f"instances names agent {most} of {agents}"
