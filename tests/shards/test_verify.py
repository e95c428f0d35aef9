import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pyarrow import fs
from small_run import small_run

from hardmile.engine.evaluation.verification import check_shard, list_run
from hardmile.engine.shards import SAMPLES, Quality, RunFolder, UnitRecord
from hardmile.engine.storage import BadInput, Folder, HardmileError, TableFormat, read_footer
from hardmile.engine.storage.columns import Record
from hardmile.engine.town import make_town_scene
from hardmile.pipelines.cli import main
from hardmile.pipelines.summary import summarise
from hardmile.pipelines.verify import DamagedRun, verify

TABLES = ("samples", "rollouts", "scenes", "failures", "rejects")


def sum_up(path, job="generate"):
    run = RunFolder(Folder.at(path), job)
    run.root.write_json("summary.json", summarise(run.committed(), None, 1.0) | {"shards": run.shards()})


@pytest.fixture(scope="module")
def scenes():
    return [replace(s, tracks=s.tracks.during(0, 70)) for s in (make_town_scene(0, 1), make_town_scene(0, 2))]


@pytest.fixture(scope="module")
def sound(tmp_path_factory, scenes):
    """Two shards of two samples."""
    folder = tmp_path_factory.mktemp("sound")
    small_run(folder, scenes, quota=2, traffic="rules", renderer={"name": "layout", "width": 32})
    sum_up(folder / "run")
    return folder / "run"


@pytest.fixture
def run(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "run")


@pytest.fixture
def name(sound):
    return min(file.name for file in (sound / "samples").iterdir())


def problems(run):
    """Each one's kind, folder and row, and all their causes."""
    with pytest.raises(DamagedRun) as raised:
        verify(run=run)
    found = raised.value.summary["problems"]
    return {(p["kind"], p["file"].split("/")[0], p["row"]) for p in found}, str([p["cause"] for p in found])


def rewrite(file, change):
    table = pq.read_table(file)
    pq.write_table(change(table).replace_schema_metadata(table.schema.metadata), file)


def as_released(run):
    """As runs were before they had checksums, with samples at version 1."""
    for file in run.glob("*/*.parquet"):
        table, footer = pq.read_table(file), read_footer(pq.ParquetFile(file))
        footer = {key: footer[key] for key in ("format", "units") if key in footer} | {"version": 1}
        table = table.drop_columns([column for column in SAMPLES.added if column in table.column_names])
        pq.write_table(table.replace_schema_metadata({"hardmile": json.dumps(footer)}), file)
    summary = json.loads((run / "summary.json").read_text())
    del summary["shards"]
    (run / "summary.json").write_text(json.dumps(summary))


def test_a_sound_run_passes_and_is_left_as_it_was(run, capsys):
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    summary = verify(run=run)
    assert (summary["samples"], summary["shards_with_checksums"], summary["notes"]) == (4, 2, [])
    assert {path: path.stat().st_mtime_ns for path in run.rglob("*")} == before
    assert "No problems" in capsys.readouterr().out


def test_files_that_are_not_local_are_checked_alike(run, name):
    (run / "scenes" / name).write_bytes(b"PAR1")
    listing = list_run(Folder(fs.SubTreeFileSystem(str(run.parent), fs.LocalFileSystem()), "run"))
    found = [check_shard(listing.run, shard) for shard in listing.shards]
    assert [[problem.file for problem in shard.problems.kept] for shard in found] == [[f"scenes/{name}"], []]
    assert [shard.rows["samples"] for shard in found] == [2, 2]


@pytest.mark.parametrize("table", ["samples", "rejects"])
def test_a_flipped_byte_is_found_wherever_it_is(run, name, table):
    file, listing = run / table / name, list_run(Folder.at(run))
    whole, footer_bytes = file.read_bytes(), pq.read_metadata(file).serialized_size
    rng, size = np.random.default_rng(0), len(whole)
    own = whole.rindex(b"hardmile.sha256")
    for place in (0, own, own + 30, size - 6, size - 1, *rng.integers([0, size - footer_bytes] * 4, size)):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        assert f"{table}/{name}" in {
            p.file for p in check_shard(listing.run, listing.shards[0]).problems.kept
        }


def cut_short(run, name):
    (run / "samples" / name).write_bytes((run / "samples" / name).read_bytes()[:-100])


def lose_rollouts(run, name):
    (run / "rollouts" / name).unlink()


def lose_samples(run, name):
    (run / "samples" / name).unlink()


def lose_shard(run, name):
    for table in TABLES:
        (run / table / name).unlink()


def copy_shard(run, name):
    for table in TABLES:
        shutil.copy(run / table / name, run / table / "zz.parquet")


def rename_shard(run, name):
    copy_shard(run, name)
    lose_shard(run, name)


def add_foreign(run, name):
    pq.write_table(pa.table({"a": [1]}), run / "samples" / "other.parquet")


def swap_rejects(run, name):
    table, folder = RunFolder(Folder.at(run), "generate").tables[0], Folder.at(run / "rejects")
    table.write(folder, name, [pq.read_table(run / "rejects" / name)], shard=name, other="run")


def drop_row(run, name):
    rewrite(run / "rollouts" / name, lambda table: table.slice(1))


def repeat_row(run, name):
    rewrite(run / "samples" / name, lambda table: table.take([0, 1, 0]))


def drop_scene(run, name):
    rewrite(run / "scenes" / name, lambda table: table.slice(1))


def spoil_columns(run, name):
    rewrite(run / "samples" / name, lambda table: table.drop_columns("coverage"))
    rewrite(run / "failures" / name, lambda t: t.set_column(2, "window_step", t["window_step"].cast("int32")))


def miscount(run, name):
    summary = json.loads((run / "summary.json").read_text())
    (run / "summary.json").write_text(json.dumps(summary | {"samples": 3}))


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (cut_short, {("unreadable", "samples", None)}),
        (lose_rollouts, {("missing", "rollouts", None)}),
        (lose_samples, {("missing", "samples", None), ("foreign", "rollouts", None)}),
        (lose_shard, {("missing", "samples", None)}),
        (
            copy_shard,
            {("duplicate", "samples", None), ("duplicate", "samples", 1), ("duplicate", "scenes", 0)},
        ),
        (rename_shard, {("foreign", "samples", None), ("missing", "samples", None)}),
        (add_foreign, {("unreadable", "samples", None)}),
        (swap_rejects, {("foreign", "rejects", None)}),
        (drop_row, {("checksum", "rollouts", None), ("count", "rollouts", None), ("link", "samples", 0)}),
        (
            repeat_row,
            {("checksum", "samples", None), ("count", "samples", None), ("duplicate", "samples", 2)},
        ),
        (drop_scene, {("link", "samples", 0)}),
        (spoil_columns, {("schema", "samples", None), ("schema", "failures", None)}),
        (miscount, {("count", "summary.json", None)}),
    ],
)
def test_damage_to_files_is_named(run, name, damage, expected):
    damage(run, name)
    assert expected <= problems(run)[0]


def png(width, height):
    Image.new("RGB", (width, height)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def with_frame(sample, **changes):
    return {"cameras": (replace(sample.cameras[0], **changes), *sample.cameras[1:])}


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (lambda s: {"trajectory_pdms": s.trajectory_pdms - 1e-5}, "score", "the label scores pdms"),
        (lambda s: {"planner_scores": replace(s.planner_scores, ttc=0.5)}, "score", "the planner scores ttc"),
        (lambda s: {"trajectory": s.trajectory + np.array([0, 30, 0])}, "gate", "scores too low"),
        (lambda s: {"route": replace(s.route, speed_limit_mps=0.5)}, "gate", "speeding"),
        (lambda s: {"agents": replace(s.agents, poses=s.agents.poses * np.nan)}, "value", "agents.poses"),
        (lambda s: {"agents": replace(s.agents, valid=s.agents.valid[1:])}, "value", "differ in length"),
        (lambda s: {"route": replace(s.route, corridor=np.array([10**6]))}, "value", "cannot be scored"),
        (lambda s: {"edit": None}, "value", "edit holds a null"),
        (lambda s: with_frame(s, depth=s.cameras[0].depth[:50]), "frames", "depth does not decode"),
        (lambda s: with_frame(s, image=png(5, 5)), "frames", "image is 5 x 5"),
        (lambda s: {"cameras": (), "lidars": ()}, "frames", "0 pictures"),
        (lambda s: {"lidars": (replace(s.lidars[0], points=np.full((1, 4), 9.0)),)}, "frames", "intensity"),
    ],
)
def test_a_wrong_row_is_named_even_under_a_right_checksum(run, name, change, kind, words):
    folder = Folder.at(run / "samples")
    file = SAMPLES.open(folder, name)
    first, second = SAMPLES.values(file.read())
    SAMPLES.write(
        folder, name, [SAMPLES.table([first, replace(second, **change(second))])], **read_footer(file)
    )
    sum_up(run)
    found, causes = problems(run)
    assert (kind, "samples", 1) in found and words in causes
    assert {row for *_, row in found} == {1}


def test_what_a_killed_job_leaves_is_no_damage(run, name):
    (run / "samples" / name).rename(run / name)
    sum_up(run)
    (run / "pending" / "round.json").write_text("{}")
    assert "4 uncommitted files" in verify(run=run)["notes"][0]
    (run / name).rename(run / "samples" / name)  # committed after the summary
    assert verify(run=run)["samples"] == 4
    (run / "pending" / "round.json").unlink()
    assert problems(run)[0] == {("foreign", "samples", None)}


def test_a_released_run_verifies_before_and_after_its_upgrade(run, name):
    as_released(run)
    assert "without whole-file checksums" in verify(run=run)["notes"][0]
    RunFolder(Folder.at(run), "generate").upgrade()
    assert verify(run=run)["samples"] == 4
    lose_shard(run, name)
    assert problems(run)[0] == {("count", "summary.json", None)}


def test_an_upgrade_keeps_a_shard_s_identity_and_hides_no_damage(run, name):
    folder, fields = Folder.at(run / "samples"), SAMPLES.record.fields
    file = SAMPLES.open(folder, name)
    old = {key: column for key, column in fields.items() if key not in SAMPLES.added}
    first = TableFormat("samples", 1, Record(dict, **old))
    first.write(folder, name, [file.read(list(old))], **read_footer(file) | {"version": 1})
    sum_up(run)
    whole = (run / "samples" / name).read_bytes()
    SAMPLES.upgrade(folder, name)
    assert verify(run=run)["shards_with_checksums"] == 2
    (run / "samples" / name).write_bytes(b"X" + whole[1:])
    with pytest.raises(BadInput, match="checksum"):
        SAMPLES.upgrade(folder, name)


@pytest.mark.parametrize("job", ["ingest", "mine", "reconstruct"])
def test_the_other_jobs_verify(tmp_path, scenes, job):
    path, scene = tmp_path / "run", scenes[0]
    if job == "mine":
        small_run(tmp_path, [scene], job)
    else:
        run = RunFolder(Folder.at(path), job)
        run.root.write_json("run.json", {"job": job})
        (run.root / "reconstructions" / "a").write_json("scene.ply", "Gaussians")
        quality = Quality(scene.id, "a", "train", 1, 20.0, 0.5, None)
        record = UnitRecord(scene.id, 0, 0, stage_items={"commit": 1})
        run.commit([run.stash(record, run.pack({"rejects": [], "scenes": [scene], "quality": [quality]}))[0]])
    sum_up(path, job)
    assert verify(run=path)["shards_with_checksums"] == 1
    if job == "reconstruct":
        (path / "reconstructions" / "a" / "scene.ply").write_text("others")
        assert problems(path)[0] == {("checksum", "reconstructions", None)}


def test_the_command_s_status_and_last_line(run, name, capsys):
    lose_rollouts(run, name)
    assert main(["verify", f"run={run}"]) == 1
    assert f"rollouts/{name}: is missing" in capsys.readouterr().err
    with pytest.raises(HardmileError, match=r"no run\.json"):
        verify(run=run / "samples")
