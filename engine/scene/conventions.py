"""Rates, horizons and the ego's body. docs/conventions.md explains them."""

import hashlib

import numpy as np

STEP_S = 0.1
HISTORY_STEPS = 15
PLAN_STEPS = 40
FUTURE_STEPS = 50  # time to collision looks one second past the plan
SNAPSHOT_STEPS = HISTORY_STEPS + 1 + FUTURE_STEPS
POSE_STRIDE = 5  # plans, windows and keyframes are at 2 Hz
PLAN_POSES = PLAN_STEPS // POSE_STRIDE

# NAVSIM's vehicle. Whichever track stands in as ego gets this body.
EGO_LENGTH_M = 5.176
EGO_WIDTH_M = 2.297
EGO_HEIGHT_M = 1.777
EGO_WHEELBASE_M = 3.089
REAR_AXLE_TO_CENTER_M = 1.461

DEFAULT_SPEED_LIMIT_MPS = 15.0


def keyed_rng(*key: object) -> np.random.Generator:
    """A generator that depends on its key alone, so no order of work changes a result."""
    digest = hashlib.blake2b("\x1f".join(map(str, key)).encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest))
