"""A job's figures as Ray metrics, which Prometheus reads under the prefix ray_hardmile_."""

from hardmile.actors.worker import Faulted, Finished


class Metrics:
    """Ray must be running."""

    def __init__(self, job: str) -> None:
        from ray.util.metrics import Counter, Gauge

        def counter(name: str, meaning: str, *tags: str) -> Counter:
            return Counter(f"hardmile_{name}", meaning, ("verb", *tags)).set_default_tags({"verb": job})

        self._scenes = counter("scenes", "Visits to scenes", "outcome")
        self._samples = counter("samples", "Samples made")
        self._items = counter("stage_items", "Items that a stage worked on", "stage")
        self._seconds = counter("stage_seconds", "Time in a stage, summed over actors", "stage")
        self._left = Gauge("hardmile_scenes_left", "Of this round", ("verb",)).set_default_tags({"verb": job})

    def note(self, outcome: Finished | Faulted, scenes_left: int) -> None:
        self._left.set(scenes_left)
        if isinstance(outcome, Faulted):
            self._scenes.inc(tags={"outcome": "faulted"})
            return
        record = outcome.record
        self._scenes.inc(tags={"outcome": "skipped" if record.skipped else "done"})
        if samples := record.counts["samples"]:
            self._samples.inc(samples)
        for counter, amounts in ((self._items, record.stage_items), (self._seconds, record.stage_seconds)):
            for stage, amount in amounts.items():
                if amount:  # Ray refuses a step of 0
                    counter.inc(amount, {"stage": stage})
