import subprocess
import sys

import pytest

from hardmile.pipelines.cli import _settings, main
from hardmile.pipelines.config import GenerateConfig
from hardmile.pipelines.settings import resolve


@pytest.mark.parametrize("words", [["--help"], ["generate", "--help"]])
def test_help_imports_nothing_heavy(words):
    script = (
        "import sys, atexit; from hardmile.pipelines.cli import _settings, main\n"
        "atexit.register(lambda: print({'numpy', 'pyarrow', 'ray', 'hydra'} & set(sys.modules))); main()"
    )
    output = subprocess.check_output([sys.executable, "-c", script, *words], text=True)
    assert "generate" in output and output.endswith("set()\n")


@pytest.mark.parametrize(
    "text", ["café", "~/x", "date=2024/", "2024_01", "a b,c", "${HOME}", "a\\${b}", "[x]"]
)
def test_paths_and_ids_stay_text(text):
    config = resolve(GenerateConfig, {"logs": text, "out": text, "scenes": [text], "planner": "pdm_closed"})
    assert (config.logs, config.out, config.scenes) == (text, text, [text])


def test_typed_values_are_converted():
    typed = {"scenes": "[0012, 'b c']", "samples": "16000", "stand_ins": "false", "renderer.width": "200"}
    config = resolve(
        GenerateConfig, {"logs": "a", "out": "b", "planner": {"name": "p", "args": {"k": [1]}}} | typed
    )
    assert (config.scenes, config.samples, config.stand_ins) == (["0012", "b c"], 16000, False)
    assert (config.renderer.width, config.planner.args) == (200, {"k": [1]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logs": "/no/such/place"}, "/no/such/place"),
        ({"logs": None}, "missing logs="),
        ({"sampels": "3"}, "unknown key 'sampels'; did you mean samples?"),
        ({"samples": "many"}, "samples=many"),
        ({"samples": "-1"}, "at least 1"),
        ({"out": ""}, "out= has no value"),
        ({"planner": "pdm"}, "use one of constant_velocity, pdm_closed"),
        ({"planner": "no_such_module:Planner"}, "cannot import planner"),
        ({"planner": "pathlib:Path"}, "does not declare `plan`"),
        ({"renderer": "splash"}, "unknown renderer"),
        ({"renderer.min_coverage": "80"}, "must be 0 to 1"),
        ({"renderer.assets": "/no/such/run"}, "not the out= of a finished `hardmile reconstruct`"),
        ({"renderer": "layout", "renderer.gpus": "1"}, "no use for renderer.gpus"),
        ({"renderer.width": "0"}, "width"),
        ({"traffic": "sumo"}, "unknown traffic model"),
        ({"cluster": "moon"}, "unknown cluster"),
        ({"edits": "absent.yaml"}, "absent.yaml"),
        ({"scenes": "[nowhere]"}, "nowhere"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(town, tmp_path, capsys, change, message):
    settings = {"logs": town, "planner": "constant_velocity", "out": tmp_path / "run"} | change
    assert (
        main(["generate", *(f"{key}={value}" for key, value in settings.items() if value is not None)]) == 1
    )
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "run").exists()


def test_a_folder_with_someone_elses_files_is_left_alone(town, tmp_path, capsys):
    (tmp_path / "rejects").mkdir()
    (tmp_path / "rejects" / "mine.parquet").write_text("precious")
    assert main(["mine", f"logs={town}", "planner=constant_velocity", f"out={tmp_path}"]) == 1
    assert "not a Hardmile run" in capsys.readouterr().err
    assert (tmp_path / "rejects" / "mine.parquet").read_text() == "precious"


def test_a_planners_arguments_are_read_as_yaml():
    words = ["planner.args.eps=1e-3", "planner.args.sizes=[1, 2]", "planner.args.name=a=b", "out=1e-3"]
    assert list(_settings(words).values()) == [0.001, [1, 2], "a=b", "1e-3"]
