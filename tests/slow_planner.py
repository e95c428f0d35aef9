"""A planner that makes a small job last long enough to be struck by a fault, at no cost in CPU."""

import os
import time

from hardmile.engine.planners import ConstantVelocity


class Slow(ConstantVelocity):
    def plan(self, observations):
        if "RAY_RAYLET_PID" in os.environ:  # in a worker
            time.sleep(0.2)
        return super().plan(observations)
