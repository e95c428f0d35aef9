"""The town's clock. Its times count from the start of the rollout, whose first seconds are cut off."""

from typing import Any

from hardmile.engine.scene.constraints import Constraint
from hardmile.engine.scene.conventions import HISTORY_STEPS, STEP_S

WARM_UP_STEPS = 40
LOG_STEPS = 201
ROLLOUT_STEPS = WARM_UP_STEPS + LOG_STEPS
WARM_UP_S = WARM_UP_STEPS * STEP_S
ROLLOUT_S = ROLLOUT_STEPS * STEP_S


def constraint(agent: str, start_s: float, end_s: float, **what: Any) -> Constraint:
    present_s = HISTORY_STEPS * STEP_S
    return Constraint(agent, float(start_s) - present_s, float(end_s) - present_s, **what)
