"""What a job has left to do, and what that will cost: the plan that `dry_run=true` prints."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from statistics import fmean

from hardmile.engine.editing.windows import tracked_windows
from hardmile.engine.logs import LogEntry
from hardmile.engine.planners import Senses
from hardmile.engine.rendering import rig_for
from hardmile.engine.scene.scene import Scene
from hardmile.engine.shards import QUALITY, UnitRecord, read_rows
from hardmile.engine.storage import BadInput

from .config import WORLD_RENDERERS, GenerateConfig, IngestConfig, MineConfig, ReconstructConfig
from .costs import A100_SLOWDOWN, CACHING_SHARE, COSTS, PLY_SHARE, STEPS, YIELD
from .models import planner_class
from .quotas import MOST_PER_UNIT, next_quotas

_LOADED_SCENES = 8
_ENOUGH = {"visits": 5, "samples": 20, "reconstructions": 1}  # for a run's own costs to count
_PAID_BY = {"read": "visits", "mine": "visits", "reconstruct": "reconstructions"}  # the rest, by samples
_UNEDITED_SPARE, _UNEDITED_BATCH = 1.25, 8


@dataclass
class Estimate:
    scenes: int = 0  # that are left to visit
    samples: int = 0  # still to be made, if the logs have that many in them
    reconstructions: int = 0
    disk_bytes: int = 0  # added to out=
    # By stage. An actor has one core, and a world model's gang counts as one actor.
    seconds: dict[str, float] = field(default_factory=dict)
    gpu_seconds: dict[str, float] = field(default_factory=dict)  # for the stages that hold GPUs
    assumed: set[str] = field(default_factory=set)  # stages whose cost has never been measured
    measured: set[str] = field(default_factory=set)  # stages whose cost is this run's own


@dataclass(frozen=True)
class Survey:
    """The logs, as a few of their scenes show them."""

    windows: float  # in a scene
    usable: float = 1.0  # the share of scenes that the job does not skip
    pictured: float = 0.0  # the share of those that have pictures
    pictures: float = 0.0  # in such a scene
    cameras: float = 6.0


@dataclass(frozen=True)
class Work:
    scenes: int
    visits: float
    samples: float = 0.0
    new_scenes: float = 0.0  # which the output does not hold yet
    reconstructions: float = 0.0


def estimate(
    job_name: str, config: IngestConfig, entries: Sequence[LogEntry], records: Sequence[UnitRecord]
) -> Estimate:
    """`records` are the run's committed Units, in order of visit. It loads only a few scenes."""
    ids = [entry.scene_id for entry in entries]
    total = config.samples if isinstance(config, GenerateConfig) else None
    per_scene = config.samples_per_scene if isinstance(config, GenerateConfig) else 0
    quotas = next_quotas(ids, records, (), total, per_scene, most=total or per_scene)
    if not quotas:
        return Estimate()
    survey = _survey(job_name, config, [entry for entry in entries if entry.scene_id in quotas])
    work = _work_left(config, survey, quotas, records)
    return _with_own_costs(priced(job_name, config, survey, work), work, records)


def priced(job_name: str, config: IngestConfig, survey: Survey, work: Work) -> Estimate:
    """By the built-in costs alone."""
    bill = _Bill(config, survey)
    for cost, share in (("read", 1 - survey.pictured), ("read_pictured", survey.pictured)):
        kept = work.new_scenes if job_name in ("ingest", "generate") else 0
        bill.add("read", cost, share * work.visits, stored=share * kept)
    if isinstance(config, MineConfig):
        bill.add("mine", "mine", survey.windows * work.visits, stored=survey.windows * work.new_scenes)
    if isinstance(config, ReconstructConfig):
        fitted = work.reconstructions * survey.pictures * (1 - 1 / (config.holdout_every or float("inf")))
        bill.add("reconstruct", "splat_start", fitted, stored=fitted * (1 + PLY_SHARE))
        bill.add("reconstruct", "splat_pass", fitted * config.passes)
    if isinstance(config, GenerateConfig):
        _add_samples(bill, config, survey, work)
    seconds = {stage: value for stage, value in bill.seconds.items() if value}
    return Estimate(
        work.scenes,
        round(work.samples),
        ceil(work.reconstructions),
        round(bill.disk_bytes),
        seconds,
        {stage: gpus * seconds[stage] for stage, gpus in bill.gpus.items() if stage in seconds},
        bill.assumed & seconds.keys(),
    )


class _Bill:
    def __init__(self, config: IngestConfig, survey: Survey) -> None:
        self.width = getattr(getattr(config, "renderer", config), "width", 400)
        self.gpus = _gpus(config, survey)
        self.seconds: dict[str, float] = defaultdict(float)
        self.disk_bytes = 0.0
        self.assumed = set(self.gpus)
        if isinstance(config, MineConfig) and ":" in config.planner.name:
            self.assumed |= {"mine", "probe"}  # the costs are those of a planner that takes no time

    def add(self, stage: str, name: str, timed: float, stored: float = 0.0) -> None:
        cost = COSTS[name]
        self.seconds[stage] += timed * cost.time_s(self.width, stage in self.gpus)
        self.disk_bytes += stored * cost.size_bytes(self.width)
        if not cost.measured:
            self.assumed.add(stage)


def _gpus(config: IngestConfig, survey: Survey) -> dict[str, float]:
    """What one actor holds, in the stages that hold any."""
    held: dict[str, float] = {}
    if isinstance(config, ReconstructConfig):
        held["reconstruct"] = config.gpus
    if isinstance(config, MineConfig):
        held["mine"] = held["probe"] = config.planner.gpus
    if isinstance(config, GenerateConfig):
        own = config.renderer
        held["simulate"] = config.traffic.gpus
        if survey.pictured or own.name in WORLD_RENDERERS:  # layout frames are drawn on CPUs
            held["reconstruct"] = held["render"] = own.gpus * own.ranks
    return {stage: gpus for stage, gpus in held.items() if gpus}


def _add_samples(bill: _Bill, config: GenerateConfig, survey: Survey, work: Work) -> None:
    own, planner = config.renderer, Senses.of(planner_class(config.planner.name))
    frames = max(own.frames, planner.sensor_frames)
    lifelike = 1.0 if own.name in WORLD_RENDERERS else survey.pictured if _splats(config) else 0.0
    unedited = _UNEDITED_SPARE * own.unedited_share * work.samples
    unedited = unedited and max(unedited, _UNEDITED_BATCH * YIELD * work.visits)
    plain = config.oversample * work.samples
    variants = lifelike * (plain * (1 - own.unedited_share) + unedited), (1 - lifelike) * plain
    for stage, cost in (("simulate", config.traffic.name), ("probe", "probe"), ("select", "select")):
        bill.add(stage, cost, sum(variants))
    bill.add("commit", "commit", work.samples, stored=work.samples)

    # A planner with sensors sees every variant, and in lifelike frames a control for each window too.
    seen = variants[0] + bool(planner.sensors) * min(variants[0], survey.windows * work.visits)
    if own.name in WORLD_RENDERERS:
        _add_videos(bill, config, survey, seen if planner.sensors else work.samples, work.samples * frames)
    elif own.name != "none":
        fitted = work.reconstructions * survey.pictures
        bill.add("reconstruct", "splat_start", fitted, stored=fitted)
        bill.add("reconstruct", "splat_pass", fitted * own.passes)
        kept = {"splat": lifelike * work.samples, "layout": (1 - lifelike) * work.samples}
        # Coverage refuses some splats, so all are rendered before any is chosen.
        drawn = {"splat": seen, "layout": variants[1] if planner.sensors else kept["layout"]}
        for name in kept:
            pictures = frames * survey.cameras
            bill.add("render", name, drawn[name] * pictures, stored=kept[name] * pictures)
            bill.add("render", f"{name}_lidar", 0, stored=kept[name] * frames)


def _add_videos(bill: _Bill, config: GenerateConfig, survey: Survey, videos: float, frames: float) -> None:
    own = config.renderer
    weights = "cosmos" if own.name == "cosmos" else (own.weights or "tiny").partition(":")[0]
    views = 1 if weights == "composia" else survey.cameras
    if weights not in STEPS:  # trained by the user, at a size that only the device hints at
        weights = "composia" if own.gpus else "tiny"
        bill.assumed.add("render")
    effort = (own.steps or STEPS[weights]) / STEPS[weights] / own.ranks
    effort *= CACHING_SHARE if own.caching else 1
    effort *= A100_SLOWDOWN if own.gpus and config.cluster.name == "a100" else 1
    bill.add("render", weights, videos * views * effort, stored=frames * views)


def _splats(config: IngestConfig) -> bool:
    return isinstance(config, GenerateConfig) and config.renderer.name in ("auto", "splat")


def _survey(job_name: str, config: IngestConfig, entries: Sequence[LogEntry]) -> Survey:
    sensors = isinstance(config, MineConfig) and Senses.of(planner_class(config.planner.name)).sensors
    splats_only = isinstance(config, GenerateConfig) and config.renderer.name == "splat"
    needs_pictures = job_name == "reconstruct" or splats_only or bool(sensors)
    chosen = entries[:: ceil(len(entries) / _LOADED_SCENES)]
    scenes: list[Scene] = []
    for entry in chosen:
        try:
            scene = entry.load(for_planning=job_name != "reconstruct")
        except BadInput:
            continue
        if scene.pictured or not needs_pictures:
            scenes.append(scene)
    if not scenes:
        return Survey(windows=0, usable=0)
    stand_ins = isinstance(config, MineConfig) and config.stand_ins and not sensors
    pictures = [_pictures(scene) for scene in scenes if scene.pictured]
    return Survey(
        fmean(len(list(tracked_windows(scene, stand_ins))) for scene in scenes),
        len(scenes) / len(chosen),
        len(pictures) / len(scenes),
        fmean(pictures or [0]),
        fmean(len(rig_for(scene).cameras) for scene in scenes),
    )


def _pictures(scene: Scene) -> int:
    assert scene.sensors is not None
    cameras = {camera.name for camera in scene.sensors.rig.cameras}
    return sum(file.sensor in cameras for file in scene.sensors.files)


def _work_left(
    config: IngestConfig, survey: Survey, quotas: dict[str, int], records: Sequence[UnitRecord]
) -> Work:
    usable = survey.usable * len(quotas)
    if not isinstance(config, GenerateConfig):
        fitted = usable if isinstance(config, ReconstructConfig) else 0
        return Work(len(quotas), usable, new_scenes=usable, reconstructions=fitted)
    read = [record for record in records if not record.skipped and record.quota]
    met = YIELD
    if len(read) >= _ENOUGH["visits"]:
        met = sum(record.counts["samples"] for record in read) / sum(record.quota for record in read)
    visits = survey.usable * sum(ceil(quota / MOST_PER_UNIT) for quota in quotas.values())
    samples = survey.usable * met * sum(quotas.values())
    if config.samples and samples:
        # Further rounds ask the other scenes for what some cannot give.
        samples = sum(quotas.values())
        visits += min(usable, samples * (1 - met))
    new = quotas.keys() - {record.scene for record in records if record.counts["samples"]}
    giving = min(survey.usable * YIELD * len(new), samples)
    if earlier := config.renderer.reconstructions:
        unfitted = new - {row.source_scene for row in read_rows(earlier, QUALITY)}
    else:
        unfitted = new
    fitted = giving * survey.pictured * len(unfitted) / max(len(new), 1) if _splats(config) else 0
    return Work(len(quotas), visits, samples, giving, ceil(fitted))


def _with_own_costs(built_in: Estimate, work: Work, records: Sequence[UnitRecord]) -> Estimate:
    read = [record for record in records if not record.skipped]
    done = Counter(visits=len(read))
    for record in read:
        done.update(samples=record.counts["samples"], reconstructions=record.stage_items["reconstruct"])
    own = {}
    for stage in built_in.seconds:
        unit = _PAID_BY.get(stage, "samples")
        spent_s = sum(record.stage_seconds.get(stage, 0.0) for record in read)
        if spent_s and done[unit] >= _ENOUGH[unit]:
            own[stage] = spent_s / done[unit] * getattr(work, unit)
    seconds = built_in.seconds | own
    return replace(
        built_in,
        seconds=seconds,
        gpu_seconds={
            s: gpu_s / built_in.seconds[s] * seconds[s] for s, gpu_s in built_in.gpu_seconds.items()
        },
        assumed=built_in.assumed - own.keys(),
        measured=set(own),
    )
