import re
from pathlib import Path

import numpy as np
import pytest
from straight_road import around, mover, outcome_of, scene_of

from hardmile.engine.editing.diagnosis import Failure
from hardmile.engine.editing.edit_file import read_edit_file
from hardmile.engine.storage import BadInput

CLEAN = """\
edits:
  - name: cut_in
    failures: [collision]
    constraints:
      - {agent: left, action: LaneChangeRight, start_s: [-1.2, -0.8]}
      - {agent: van, lifecycle: ENTER, ahead_m: 70, speed_mps: 9}
"""
SCENE = scene_of(mover(0, 0, 10), **{"007": mover(20, 3.5, 7)})


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "edits.yaml").write_bytes(text.encode(encoding))
        return read_edit_file(str(tmp_path / "edits.yaml"))

    return read


def test_an_edit_from_yaml_is_realised(read):
    editor = read(CLEAN.replace("ahead_m: 70", "ahead_m: 45"))
    assert not editor.applies_to(SCENE, around(SCENE, Failure.OFF_ROAD).seed)
    edit = editor.propose(around(SCENE), np.random.default_rng(0))
    rollout = outcome_of(SCENE, *edit.constraints).rollout
    assert rollout.ids == ("ego", "007", "van")
    assert rollout.poses[1, -1, 1] == pytest.approx(0, abs=0.2)
    assert rollout.poses[2, 0, 0] - rollout.poses[0, 0, 0] == pytest.approx(45, abs=0.1)


def test_an_id_stays_text_and_a_missing_role_is_named(read):
    rng = np.random.default_rng(0)
    assert read(CLEAN.replace("left", "007")).propose(around(SCENE), rng).agents == ("007", "van")
    assert "no `right` agent" in read(CLEAN.replace("left", "right")).propose(around(SCENE), rng)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN, "utf-16"),
        (
            CLEAN.replace("LaneChangeRight", "lane_change_right")
            .replace("ENTER", "enter")
            .replace("left", "Left"),
            "utf-8",
        ),
        (CLEAN.replace("[collision]", "Collision").replace("70", "'7e1'"), "utf-8"),
    ],
)
def test_other_spellings_give_the_same_edit(read, text, encoding):
    assert read(text, encoding) == read(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("action:", "acton:", "line 5: unknown key 'acton'; did you mean action?"),
        ("LaneChangeRight", "LaneChangeRigth", "did you mean lane_change_right?"),
        ("70", "70 m", "line 6: '70 m' is not a number"),
        ("70", "nan", "not between"),
        ("ahead_m: 70", "ahead_m: 70, ahead_m: 3", "given twice"),
        ("ahead_m: 70, ", "", "`ahead_m` is missing"),
        ("[-1.2, -0.8]", "-3", "not between -1.5 and 30"),
        ("[-1.2, -0.8]", "1, end_s: 0", "later than start_s"),
        ("action: LaneChangeRight", "speed: yield_to", "`other` is missing"),
        ("agent: van", "agent: lead", "needs a new name"),
        ("lifecycle: ENTER", "lifecycle: EXIT", "goes only with lifecycle: ENTER"),
        ("  - name", "\t- name", "not valid YAML"),
        (CLEAN, "", "is empty"),
        (CLEAN, "[" * 5000, "not valid YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_with_its_file(read, old, new, message):
    with pytest.raises(BadInput, match=rf"edits\.yaml: .*{re.escape(message)}"):
        read(CLEAN.replace(old, new))


def test_the_documented_example_reads(read):
    page = (Path(__file__).parents[2] / "docs" / "edits.md").read_text()
    assert len(read(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]).templates) == 2
