"""A stand-in for a world model that loads at once, for the tests of all around it."""

import os
import signal
import time
from pathlib import Path

from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.storage import BadInput
from hardmile.engine.world_model.conventions import Conventions


class Tracer:
    """Answers with the layout, under noise of the key, and keeps what it was asked."""

    def __init__(self, **conventions):
        self.conventions = Conventions(**{"height": 48, "width": 96, "frame_steps": 5} | conventions)
        self.asked, self.made = [], []

    def generate(self, controls, key, sampling):
        self.asked.append(controls)
        self.made.append(controls.layout ^ keyed_rng(key).integers(0, 8, controls.layout.shape, "uint8"))
        return self.made[-1]


def open_tracer(weights, digest, seat):
    return Tracer()


def first_time(file):
    try:
        Path(file).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class Unreliable:
    """Its last rank does as it is asked, while the others wait as in a collective. It answers its pid."""

    conventions = "its conventions"

    def __init__(self, seat):
        self.last = seat.index == seat.count - 1

    def generate(self, deed="answer", once=None):
        if deed == "answer" or (once and Path(once).exists()):
            return os.getpid()
        if self.last:
            time.sleep(0.2)
            if once:
                Path(once).touch()
            if deed == "die":
                die()
            if deed == "refuse":
                raise BadInput("a file", "a cause", "a_reason")
        time.sleep(600)
