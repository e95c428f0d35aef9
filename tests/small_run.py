"""A real run's folder, made in this process without Ray."""

import pickle
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest.mock import Mock, patch

from hardmile.actors.worker import Worker
from hardmile.engine.editing.unit import Unit
from hardmile.engine.logs import find_logs, write_scenes
from hardmile.engine.shards import RunFolder, UnitRecord
from hardmile.engine.storage import Folder
from hardmile.engine.town import make_town_scene
from hardmile.pipelines.config import GenerateConfig, MineConfig
from hardmile.pipelines.generate import generation_job
from hardmile.pipelines.job import Job
from hardmile.pipelines.mine import mining_identity, mining_stage
from hardmile.pipelines.resuming import claimed
from hardmile.pipelines.settings import resolve
from hardmile.pipelines.summary import summarise


@contextmanager
def in_this_process():
    """Meanwhile, jobs run their stages in a plain loop instead of on Ray."""

    def stream(units, plan, worker):
        yield from (worker.process(pickle.loads(pickle.dumps(unit))) for unit in units)

    def workers(job, run, scenes, faults):
        return nullcontext(
            partial(job._run_round, Worker(job.stages, run, job.traffic), None, faults, Mock())
        )

    with patch.object(Job, "_workers", workers), patch(f"{Job.__module__}.stream", stream):
        yield


def small_run(folder, scenes=None, job="generate", quota=4, **settings):
    """Adds `scenes` (by default one of the town) to folder/logs, and runs a job over that into folder/run.

    Each scene becomes one shard. Returns the run's Folder, which has everything but its report.
    """
    for index, scene in enumerate([make_town_scene(0, 0)] if scenes is None else scenes):
        write_scenes(Folder.at(folder / "logs"), f"{index}.parquet", [scene])
    settings = {
        "logs": str(folder / "logs"),
        "out": str(folder / "run"),
        "planner": "constant_velocity",
    } | settings
    if job == "generate":
        work = generation_job(resolve(GenerateConfig, settings))
    else:
        config = resolve(MineConfig, settings)
        work = Job("mine", config, [mining_stage(config)], mining_identity(config))

    run = RunFolder(Folder.at(work.config.out), job)
    with claimed(run, work.config, work.identity) as (fenced, records):
        worker = Worker(work.stages, fenced, work.traffic)
        done = {record.scene for record in records}
        for entry in (entry for entry in find_logs(work.config.logs).entries if entry.scene_id not in done):
            outcome = worker.process(Unit(entry, UnitRecord(entry.scene_id, 0, quota)))
            run.commit([outcome.pending_name])
        run.root.write_json("summary.json", summarise(run.committed(), work.samples, seconds=1.0))
    return run.root
