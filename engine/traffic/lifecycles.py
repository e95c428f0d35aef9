"""Reads lifecycles from the validity of tracks."""

import numpy as np

from hardmile.engine.scene.constraints import Lifecycle


def label_lifecycles(valid: np.ndarray) -> np.ndarray:
    """(A, T) int8 of Lifecycle for validity (A, T), and -1 outside an agent's life.

    EXIT stands at the first step without the agent. A gap in a track is a tracking dropout, through which
    the agent is ALIVE. The log's own first and last steps are no entry and no exit.
    """
    seen = np.logical_or.accumulate(valid, axis=1)
    alive = seen & np.logical_or.accumulate(valid[:, ::-1], axis=1)[:, ::-1]
    labels = np.where(alive, Lifecycle.ALIVE, -1).astype(np.int8)
    labels[:, 1:][alive[:, 1:] & ~alive[:, :-1]] = Lifecycle.ENTER
    labels[:, 1:][~alive[:, 1:] & alive[:, :-1]] = Lifecycle.EXIT
    return labels
