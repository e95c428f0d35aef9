"""Gathers what report.html shows, and fills in its template."""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hardmile.engine.scene.columns import SCENES
from hardmile.engine.scene.conventions import HISTORY_STEPS, SNAPSHOT_STEPS
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.shards import ROLLOUTS, SAMPLES, EditedScene, RunFolder, Sample, UnitRecord
from hardmile.engine.storage import Folder
from hardmile.pipelines.config import flatten

from . import wording
from .birds_eye import CONVENTIONS, animation
from .pictures import LIDAR_REACH_M, camera_views, lidar_view
from .tables import Candidate, example_causes, pick_rows, skipped_scenes, survey_samples

_HARDEST_SCENES_SHOWN = 10


def write_report(run: Folder) -> None:
    """Publishes report.html in the folder of a `generate` or `mine` run that has its summary."""
    manifest, summary = run.read_json("run.json"), run.read_json("summary.json")
    records = RunFolder(run, manifest["job"]).committed()
    survey = survey_samples(run, summary["scenes_with_samples"])
    style, script = _asset("report.css"), _asset("birds_eye.js") + _asset("player.js")

    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"words": wording.words, "grouped": "{:,}".format}
    page = environment.get_template("report.html.j2").render(
        generating=manifest["job"] == "generate",
        config=manifest["config"],
        settings=dict(flatten(manifest["config"])),
        versions=manifest["versions"],
        summary=summary,
        edits=sorted(survey.by_edit.items(), key=lambda item: (-sum(item[1]), item[0])),
        hardest_scenes=_hardest_scenes(records),
        causes=example_causes(run),
        skips=skipped_scenes(run, records),
        cards=_cards(run, survey.shown),
        conventions=CONVENTIONS,
        lidar_reach_m=LIDAR_REACH_M,
        wording=wording,
        style=style,
        script=script,
        policy=f"default-src 'none'; img-src data:; style-src {_allowed(style)}; "
        f"script-src {_allowed(script)}; base-uri 'none'; form-action 'none'",
    )
    with run.publish("report.html") as stream:
        stream.write(page.encode(errors="replace"))  # a path need not be valid Unicode


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _allowed(source: str) -> str:
    """The entry of a Content Security Policy that lets this inline text, and no other, take effect."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _hardest_scenes(records: Sequence[UnitRecord]) -> list[tuple[str, Counter[str]]]:
    kinds: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for record in records:
        kinds[record.scene].update(record.failure_kinds)
    ranked = sorted(kinds.items(), key=lambda item: -item[1].total())
    return [item for item in ranked[:_HARDEST_SCENES_SHOWN] if item[1]]


def _cards(run: Folder, shown: Sequence[Candidate]) -> list[dict[str, Any]]:
    ids, shards = {c.sample_id for c in shown}, {c.shard for c in shown}
    scenes = pick_rows(run, SCENES, (run / SCENES.name).names(".parquet"), "id", {c.scene for c in shown})
    logs = {scene.id: scene.tracks for scene in scenes}
    rollouts = {edited.sample_id: edited for edited in pick_rows(run, ROLLOUTS, shards, "sample_id", ids)}
    cards = {
        sample.sample_id: _card(sample, logs[sample.source_scene], rollouts[sample.sample_id])
        for sample in pick_rows(run, SAMPLES, shards, "sample_id", ids)
    }
    return [cards[candidate.sample_id] for candidate in shown]


def _card(sample: Sample, log: Tracks, edited: EditedScene) -> dict[str, Any]:
    first_step, tags = sample.present_step - HISTORY_STEPS, wording.agent_tags(sample)
    edit = edited.tracks.during(first_step - edited.first_step, SNAPSHOT_STEPS)
    categories = dict(zip(log.ids + edit.ids, [*log.categories, *edit.categories], strict=True))
    names = wording.agent_names(sample, categories)
    return {
        "sample": sample,
        "animation": animation(
            sample, log.during(first_step, SNAPSHOT_STEPS), log.steps - first_step, edit, tags
        ),
        "tags": tags,
        "constraints": wording.constraint_sentences(sample, names),
        "diagnosis": wording.diagnosis(sample, names),
        "origin": wording.origin_of_frames(sample),
        "cameras": camera_views(sample),
        "lidar": lidar_view(sample),
    }
