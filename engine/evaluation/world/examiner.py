"""Measures one case at a time, with the model and the instruments kept resident."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hardmile.engine.storage import Folder, HardmileError
from hardmile.engine.world_model.clips import Shape
from hardmile.engine.world_model.loading import open_world_model
from hardmile.engine.world_model.model import WorldModel

from .cases import EDITS
from .detector import Detector
from .exhibits import strip_of, write_video
from .features import Scripted, StandIn
from .footage import Case, Footage
from .reading import Reader
from .settings import NO_FEATURES, Settings
from .trials import Trial, generate, round_trip, trials_for

VIDEOS = {"model": "generated", "true": "original"}  # folders


@dataclass(frozen=True, eq=False)
class Measured:
    """Sources are `model`, `true`, `vae`, and `ignored`: the model's unedited video, read as if edited."""

    name: str
    scores: dict[tuple[str, Trial], dict[str, float]]
    features: dict[str, dict[str, np.ndarray]]  # of each source's unedited video, for each distance
    strip: np.ndarray


@dataclass
class Examiner:
    weights: str
    device: str
    settings: Settings
    out: Folder

    @cached_property
    def model(self) -> WorldModel:
        model = open_world_model(self.weights, self.device)
        if not isinstance(model, WorldModel):
            raise HardmileError(f"weights={self.weights} lack the three controls that this job measures")
        return model

    @cached_property
    def stand_in(self) -> StandIn | None:
        return None if self.settings.features == NO_FEATURES else StandIn(self.settings.features, self.device)

    @cached_property
    def networks(self) -> list[StandIn | Scripted]:
        files = {"fid": self.settings.inception, "fvd": self.settings.i3d}
        scripted = [Scripted(measure, file, self.device) for measure, file in files.items() if file]
        return [*scripted, *filter(None, [self.stand_in])]

    def load(self) -> None:
        """Every network, so that a bad file shows before any work."""
        _ = self.model, self.networks

    def trained_on(self, drive: str) -> bool:
        return drive in self.model.notes.get("drives", ())

    def measure(self, footage: Footage, detector: Detector, number: int) -> Measured | None:
        own = self.model.conventions
        case = footage.case(number, Shape(1, self.settings.frames or own.frames, own.height, own.width))
        if case is None:
            return None
        if self.trained_on(case.drive):
            raise HardmileError(f"these weights were trained on {case.drive}; choose another seed=")
        videos = self._videos(case)
        reader = Reader(case, detector, self.stand_in)
        seen = {key: reader.see(video) for key, video in videos.items()}
        plain = {source: seen[source, Trial("unedited")] for source, _ in seen}
        scores = {
            (source, trial): reader.score(each, trial.edit, plain[source])
            for (source, trial), each in seen.items()
        }
        scores |= {
            ("ignored", Trial(edit)): reader.score(plain["model"], edit, plain["model"]) for edit in EDITS
        }
        unedited = {source: videos[source, Trial("unedited")] for source in plain}
        features = {
            source: {key: rows for each in self.networks for key, rows in each.describe(video).items()}
            for source, video in unedited.items()
        }
        for source, folder in VIDEOS.items() if self.settings.videos else ():
            write_video(self.out / folder, case.name, unedited[source], case.frame_s)
        strip = strip_of(case, {edit: videos["model", Trial(edit)] for edit in EDITS})
        return Measured(case.name, scores, features, strip)

    def _videos(self, case: Case) -> dict[tuple[str, Trial], np.ndarray]:
        trials = trials_for(self.model, self.settings.ablations)
        videos = {("model", trial): generate(self.model, case, trial, self.settings.seed) for trial in trials}
        for edit, video in case.truths.items():
            videos["true", Trial(edit)], videos["vae", Trial(edit)] = video, round_trip(self.model, video)
        return videos
