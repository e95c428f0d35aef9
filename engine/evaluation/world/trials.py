"""The videos that a model is asked to make of one case. All but one start from the same noise."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from hardmile.engine.learning import Rank
from hardmile.engine.world_model.codec import as_pictures
from hardmile.engine.world_model.conditioning import encode_pictures
from hardmile.engine.world_model.controls import Controls, draw_layout, hole_over
from hardmile.engine.world_model.conventions import IDENTITY_UNTIL, Sampling
from hardmile.engine.world_model.loading import layout_and_cue
from hardmile.engine.world_model.model import WorldModel

from .cases import EDITS
from .footage import Case

LAYOUTS = ("own", "boxes", "none")  # as the weights expect it; without the map; left out
BRANCHES = {
    "both": (True, True),
    "no_local": (False, True),
    "no_prope": (True, False),
    "neither": (False, False),
}
STOPS = (0.2, IDENTITY_UNTIL, 0.6)  # T_id


@dataclass(frozen=True)
class Trial:
    edit: str
    layout: str = "own"
    branches: str = "both"
    identity_until: float = IDENTITY_UNTIL
    other_noise: bool = False


def trials_for(model: WorldModel, ablations: bool) -> list[Trial]:
    trials = [*map(Trial, EDITS), Trial("unedited", other_noise=True)]
    if ablations:
        layouts = [each for each in LAYOUTS if each != "boxes" or model.conventions.layout == "map"]
        trials += [Trial("moved", layout) for layout in layouts]
        trials += [Trial("action", *each) for each in product(layouts, BRANCHES)]
        trials += [Trial("reference", identity_until=stop) for stop in STOPS]
    return list(dict.fromkeys(trials))


def generate(model: WorldModel, case: Case, trial: Trial, seed: int) -> np.ndarray:
    """(F, H, W, 3), from the true first frame."""
    script = case.request.scripts[trial.edit]
    references = {case.request.vehicle: case.reference} if trial.edit == "reference" else {}
    own, cue = layout_and_cue(model.conventions, case.stage, script, references)
    layout = draw_layout(case.stage, script, with_map=False).pictures if trial.layout == "boxes" else own
    controls = Controls(
        script,
        None,
        None if trial.layout == "none" else layout,
        cue,
        case.truths["unedited"][:1],
        hole_over(script, references),
        *BRANCHES[trial.branches],
    )
    key = seed, case.name, trial.other_noise
    return model.generate(controls, key, Sampling(identity_until=trial.identity_until))[0]


@torch.no_grad()
def round_trip(model: WorldModel, video: np.ndarray) -> np.ndarray:
    """Through the VAE alone: the best that the model's pictures can be."""
    with Rank(device=model.device).autocast():
        return as_pictures(model.codec.decode(encode_pictures(model.codec, video[None])[0]))[0].cpu().numpy()
