"""What a submitted job takes along, and what is refused before anything is sent."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from hardmile.engine.editing.edit_file import read_edit_file
from hardmile.pipelines.cli import main
from hardmile.pipelines.parcel import MOST_BYTES
from hardmile.pipelines.shipping import pack_job
from hardmile.pipelines.submitted import JOB_FILE

JOB = {"logs": "s3://b/logs", "out": "s3://b/run", "planner": "constant_velocity", "traffic": "rules"}
PLANNER = """
from pathlib import Path
from hardmile.engine.planners import ConstantVelocity
from . import near
import shipped_far.deep

class Planner(ConstantVelocity):
    table = Path(__file__).with_name("table.bin")
    def __init__(self, checkpoint="default.pt", **more): ...
"""
EDITS = """
edits:
  - {name: "007", constraints: [{agent: lead, speed: hard_brake}], swap: {agent: lead, image: ../café.png}}
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def sparse(file, size):
    file.touch()
    os.truncate(file, size)


@pytest.fixture
def work(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.syspath_prepend(tmp_path / "work")
    return tmp_path / "work"


def unpacked(folder, settings, include=()):
    """The job's settings, and the user's files in its working folder."""
    with zipfile.ZipFile(
        pack_job("generate", JOB | settings, include).write(folder.with_suffix(".zip"))
    ) as archive:
        archive.extractall(folder)
    names = {name for name in archive.namelist() if name != JOB_FILE and "dist-info" not in name}
    return json.loads((folder / JOB_FILE).read_text())["settings"], names


def test_only_the_planners_code_and_named_files_travel(work, tmp_path):
    code = {
        "shipped/__init__.py": "",
        "shipped/planner.py": PLANNER,
        "shipped/near.py": "def later():\n    import shipped_lazy",
        "shipped/by_name/model.py": "",
        "shipped_far/deep.py": "",
        "shipped_lazy.py": "",
    }
    named = {"shipped/table.bin": "1", "default.pt": "2", "a b.yaml": "3", "extra/x.json": "4"}
    private = [
        ".env",
        "train.py",
        "runs/a.parquet",
        "shipped/key.json",
        "shipped_far/other.py",
        "extra/.netrc",
    ]
    write(work, code | named | dict.fromkeys(private, "") | {"../elsewhere.pt": "5"})
    args = {"files": ["a b.yaml", tmp_path / "elsewhere.pt"], "word": "runs", "number": "1e-3"}
    settings, names = unpacked(
        tmp_path / "job", {"planner": "shipped.planner:Planner", "planner.args": args}, ["extra"]
    )
    inside, outside = settings["planner.args.files"]
    assert names == {*code, *named, outside} and inside == "a b.yaml"
    assert (tmp_path / "job" / outside).read_text() == "5" and settings["planner.args.number"] == "1e-3"


def test_a_planner_whose_libraries_are_only_on_the_cluster_is_shipped(work, tmp_path, capsys):
    write(work, {"shipped_heavy.py": "import a_library_on_the_cluster"})
    assert unpacked(tmp_path / "job", {"planner": "shipped_heavy:Planner"})[1] == {"shipped_heavy.py"}
    assert "a_library_on_the_cluster is not installed here" in capsys.readouterr().out


def test_an_edit_file_keeps_its_meaning_and_its_images(work, tmp_path):
    write(work, {"edits.yaml": EDITS})
    Image.new("RGB", (16, 16), "red").save(tmp_path / "café.png")
    meaning = read_edit_file("edits.yaml").meaning()
    settings, _ = unpacked(tmp_path / "job", {"edits": "edits.yaml"})
    (tmp_path / "café.png").unlink()
    assert read_edit_file(str(tmp_path / "job" / settings["edits"])).meaning() == meaning


def test_a_training_run_gives_only_its_weights(work, tmp_path):
    write(work, {"runs/flow/weights.safetensors": "", "runs/flow/checkpoint.pt": ""})
    settings, names = unpacked(tmp_path / "job", {"traffic": "behavior_flow", "traffic.weights": "runs/flow"})
    assert names == {settings["traffic.weights"]} == {"runs/flow/weights.safetensors"}


def test_a_large_file_at_an_absolute_path_is_left_to_the_cluster(work, tmp_path, capsys):
    sparse(work / "big.pt", MOST_BYTES + 1)
    settings, names = unpacked(tmp_path / "job", {"planner.args.checkpoint": work / "big.pt"})
    assert not names and Path(settings["planner.args.checkpoint"]) == work / "big.pt"
    assert "the cluster must have it" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("before", "change", "message"),
    [
        ([], {"out": "runs/a"}, "out=runs/a would lie in the job's temporary folder"),
        ([], {"logs": "~/logs"}, "logs=~/logs would lie"),
        ([], {"sampels": 3}, "did you mean samples?"),
        ([], {"traffic": "sumo"}, "unknown traffic model"),
        ([], {"planner": "pathlib:Path"}, "does not declare `plan`"),
        ([], {"planner": "__main__:Mine"}, "a module of its own"),
        ([], {"edits": "absent.yaml"}, "absent.yaml"),
        ([], {"traffic": "behavior_flow", "traffic.weights": "absent"}, "absent does not exist"),
        ([], {"planner.args.checkpoint": "big.pt"}, "big.pt is over the 95 MB"),
        ([], {"detach": "true"}, "goes before `generate`"),
        (["include=[half.pt,most.pt]"], {}, "of which most.pt is the largest"),
        (["include=absent"], {}, "no such file"),
        (["env=[HARDMILE_UNSET]"], {}, "HARDMILE_UNSET, which is not set"),
        (["env=[KEY=secret]"], {}, "takes the names"),
        (["pip=absent.txt"], {}, "must be a requirements file"),
        (["id=../x"], {}, "letters, digits"),
        (["adress=x"], {}, "did you mean address?"),
        (["generat"], {}, "unknown job 'generat'"),
    ],
)
def test_a_mistake_is_found_before_the_cluster_is_asked(work, capsys, before, change, message):
    for name, size in {
        "big.pt": MOST_BYTES + 1,
        "half.pt": MOST_BYTES // 2,
        "most.pt": MOST_BYTES - 1,
    }.items():
        sparse(work / name, size)
    job = [] if before == ["generat"] else ["generate"]
    words = [f"{key}={value}" for key, value in (JOB | change).items()]
    assert main(["submit", "address=http://127.0.0.1:9", *before, *job, *words]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_cluster_with_other_versions_says_which(tmp_path):
    needs = "Requires-Python: >=4\nRequires-Dist: ray[data]<2\nRequires-Dist: absent\nRequires-Dist: numpy\n"
    write(tmp_path, {"hardmile-9.dist-info/METADATA": f"Name: hardmile\nVersion: 9\n{needs}"})
    ended = subprocess.run(
        [sys.executable, "-m", "hardmile.pipelines.submitted"], cwd=tmp_path, capture_output=True, text=True
    )
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 1 and "numpy" not in line
    assert all(part in line for part in ("python>=4 and has 3.", "ray<2 and has 2.", "absent and has none"))
