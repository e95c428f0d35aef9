"""A stage that fails on some scenes of the town."""

import os
from dataclasses import dataclass
from pathlib import Path

from stand_in_world import first_time

from hardmile.actors.stages import Stage


@dataclass
class Poison(Stage):
    name = "poison"
    mark: Path

    def work(self, unit, scene):
        if scene.id == "town-0-0001":
            os._exit(1)
        if scene.id == "town-0-0002" or (scene.id == "town-0-0003" and first_time(self.mark)):
            raise KeyError("oops")
        return 1
