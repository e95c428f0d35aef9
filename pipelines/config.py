"""The jobs' settings, typed. docs/jobs.md describes them."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

MISSING: Any = "???"  # OmegaConf's mark for a value that the user must give
LEAST_SPLAT_WIDTH = 64
WORLD_RENDERERS = ("world", "cosmos")
_SPLAT_RENDERERS = ("auto", "splat")
_RENDERERS = (*_SPLAT_RENDERERS, *WORLD_RENDERERS, "layout", "none")
GPU_RENDERERS = ("splat", "auto", *WORLD_RENDERERS)
_USED_BY = {
    **dict.fromkeys(("reconstructions", "assets"), _SPLAT_RENDERERS[::-1]),
    "gpus": GPU_RENDERERS,
    **dict.fromkeys(("weights", "gangs", "steps", "guidance", "prompt", "deadline_s"), WORLD_RENDERERS),
    **dict.fromkeys(("ranks", "caching"), ("world",)),
}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested keys as dotted ones."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def describe(defaults: Any) -> str:
    shown = {MISSING: "(required)", None: "null"}
    pairs = ((key.removesuffix(".name"), value) for key, value in flatten(asdict(defaults)) if value != "")
    return "\n".join(
        f"  {key}={value if isinstance(value, list) else shown.get(value, value)}" for key, value in pairs
    )


def at_least(value: float, least: float, key: str) -> None:
    if not value >= least:
        raise ValueError(f"{key}={value} must be at least {least}")


@dataclass
class PlannerConfig:
    name: str = MISSING
    args: dict[str, Any] = field(default_factory=dict)
    batch_size: int = 32
    gpus: float = 0.0

    def __post_init__(self) -> None:
        at_least(self.batch_size, 1, "planner.batch_size")
        at_least(self.gpus, 0, "planner.gpus")


@dataclass
class TrafficConfig:
    name: str = "behavior_flow"
    weights: str | None = None
    gpus: float = 0.0

    def __post_init__(self) -> None:
        at_least(self.gpus, 0, "traffic.gpus")
        if self.name == "rules" and (self.weights or self.gpus):
            key = "weights" if self.weights else "gpus"
            raise ValueError(f"traffic=rules has no use for traffic.{key}; pass traffic=behavior_flow")


@dataclass
class RendererConfig:
    name: str = "auto"
    width: int = 400
    frames: int = 1
    passes: int = 40
    min_coverage: float = 0.8
    unedited_share: float = 0.2
    reconstructions: str | None = None
    assets: str | None = None
    gpus: float = 0.0
    weights: str | None = None
    ranks: int = 1
    gangs: int | None = None
    steps: int | None = None
    guidance: float | None = None
    prompt: str | None = None
    caching: bool = False
    deadline_s: float = 3600.0

    def __post_init__(self) -> None:
        if self.name not in _RENDERERS:
            raise ValueError(f"unknown renderer {self.name!r}; use one of {', '.join(_RENDERERS)}")
        for key, users in _USED_BY.items():
            if getattr(self, key) != getattr(RendererConfig, key) and self.name not in users:
                raise ValueError(
                    f"renderer={self.name} has no use for renderer.{key}; pass renderer={users[0]}"
                )
        for key, least in {"ranks": 1, "gangs": 1, "steps": 1, "guidance": 0, "deadline_s": 1}.items():
            if getattr(self, key) is not None:
                at_least(getattr(self, key), least, f"renderer.{key}")
        if self.name in WORLD_RENDERERS and (self.gpus > 1 or (self.ranks > 1 and self.gpus % 1)):
            raise ValueError(
                f"renderer.gpus={self.gpus:g} is for each rank, and must be 1, or less for a gang of one; "
                "renderer.ranks and renderer.gangs use more GPUs"
            )
        at_least(self.passes, 1, "renderer.passes")
        at_least(self.gpus, 0, "renderer.gpus")
        if not 0 <= self.min_coverage <= 1:
            raise ValueError(f"renderer.min_coverage={self.min_coverage} must be 0 to 1")
        if not 0 <= self.unedited_share <= 0.9:
            raise ValueError(f"renderer.unedited_share={self.unedited_share} must be 0 to 0.9")
        if not 1 <= self.frames <= 4:
            raise ValueError(f"renderer.frames={self.frames} must be 1 to 4, as the history is 1.5 s at 2 Hz")


@dataclass
class PoolConfig:
    cpus: float = 1.0  # for each actor
    memory_gb: float = 0.0
    least: int = 1
    most: int | None = None


@dataclass
class ClusterConfig:
    name: str = "local"
    address: str | None = None
    workers: int | None = None
    patience_s: float = 60.0
    render_gpus: float = 0.0
    planner: PoolConfig = field(default_factory=PoolConfig)
    traffic: PoolConfig = field(default_factory=PoolConfig)
    renderer: PoolConfig = field(default_factory=PoolConfig)
    other: PoolConfig = field(default_factory=PoolConfig)

    def __post_init__(self) -> None:
        if self.workers is not None:
            at_least(self.workers, 1, "cluster.workers")
        at_least(self.patience_s, 0, "cluster.patience_s")
        for role, pool in vars(self).items():
            if isinstance(pool, PoolConfig):
                for key, least in {"cpus": 0.01, "memory_gb": 0, "least": 1, "most": pool.least}.items():
                    if getattr(pool, key) is not None:
                        at_least(getattr(pool, key), least, f"cluster.{role}.{key}")


@dataclass
class JobConfig:
    logs: str = MISSING
    out: str = MISSING
    scenes: list[str] = field(default_factory=list)
    split: str | None = None
    maps: str | None = None
    cluster: ClusterConfig = field(default_factory=ClusterConfig)

    @property
    def sources(self) -> tuple[str | None, ...]:
        """The folders that workers read."""
        return self.logs, self.maps


@dataclass
class IngestConfig(JobConfig):
    shard_mb: int = 256
    max_failed_share: float = 0.5
    dry_run: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.max_failed_share <= 1:
            raise ValueError(f"max_failed_share={self.max_failed_share} must be 0 to 1")
        at_least(self.shard_mb, 0, "shard_mb")


@dataclass
class ReconstructConfig(IngestConfig):
    shard_mb: int = 0  # a scene takes minutes, so each is committed at once
    width: int = 400
    passes: int = RendererConfig.passes
    holdout_every: int = 0
    seed: int = 0
    gpus: float = 0.0
    road: bool = True
    lidar: bool = True
    appearance: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self.width, LEAST_SPLAT_WIDTH, "width")
        at_least(self.passes, 1, "passes")
        at_least(self.gpus, 0, "gpus")
        if self.holdout_every:
            at_least(self.holdout_every, 2, "holdout_every")


@dataclass
class MineConfig(IngestConfig):
    planner: PlannerConfig = field(default_factory=PlannerConfig)
    stand_ins: bool = True
    seed: int = 0


@dataclass
class GenerateConfig(MineConfig):
    traffic: TrafficConfig = field(default_factory=TrafficConfig)
    renderer: RendererConfig = field(default_factory=RendererConfig)
    edits: str | None = None
    samples: int | None = None
    samples_per_scene: int = 80
    oversample: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self.samples_per_scene, 1, "samples_per_scene")
        if not 1 <= self.oversample <= 10:
            raise ValueError(f"oversample={self.oversample} must be 1 to 10")
        if self.samples is not None:
            at_least(self.samples, 1, "samples")

    @property
    def sources(self) -> tuple[str | None, ...]:
        return *super().sources, self.renderer.reconstructions, self.renderer.assets


@dataclass
class DemoConfig(GenerateConfig):
    logs: str = ""  # the town is written into `out`
    out: str = "runs/demo"
    planner: PlannerConfig = field(default_factory=lambda: PlannerConfig(name="constant_velocity"))
    renderer: RendererConfig = field(default_factory=lambda: RendererConfig(passes=10))
    samples_per_scene: int = 20
    town_scenes: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self.town_scenes, 1, "town_scenes")
        if self.logs:
            raise ValueError("the demo makes its own logs; use `hardmile generate` for yours")


@dataclass
class ModelJobConfig(JobConfig):
    model: str = MISSING
    seed: int = 0

    def __post_init__(self) -> None:
        if self.model not in ("behavior_flow", "world", MISSING):
            raise ValueError(f"unknown model {self.model!r}; use behavior_flow or world")
