"""A job whose stages only sleep: sleeping_job.py LOGS OUT ADDRESS GPUS. The second is the slow one."""

import sys
import time
from dataclasses import dataclass

from hardmile.actors.stages import Needs, Stage
from hardmile.pipelines.config import IngestConfig
from hardmile.pipelines.job import Job
from hardmile.pipelines.settings import resolve


@dataclass
class Quick(Stage):
    name, seconds = "quick", 0.3

    def work(self, unit, scene):
        time.sleep(self.seconds)
        return 1


class Slow(Quick):
    name, seconds = "slow", 2.0


if __name__ == "__main__":
    logs, out, address, gpus = sys.argv[1:]
    config = resolve(IngestConfig, {"logs": logs, "out": out, "cluster.address": address})
    Job("ingest", config, [Quick(), Slow(needs=Needs("renderer", int(gpus)))]).run()
