import hashlib
import json

import pytest
import safetensors.torch
import torch

from hardmile.engine.learning import WEIGHTS_FILE, load_weights, save_weights
from hardmile.engine.storage import Folder, HardmileError

SHARED = torch.arange(600.0).reshape(20, 30)
TENSORS = {"a": SHARED, "tied": SHARED, "turned": SHARED.T.bfloat16(), "count": torch.tensor(3)}


def test_weights_come_back_and_repeat_byte_for_byte(tmp_path):
    save_weights(Folder.at(tmp_path), WEIGHTS_FILE, TENSORS, "toy", 1, {"x": [1], "y": "café"})
    save_weights(Folder.at(tmp_path), "b", dict(reversed(TENSORS.items())), "toy", 1, {"y": "café", "x": [1]})
    for location in (tmp_path, tmp_path / WEIGHTS_FILE, (tmp_path / "b").as_uri()):
        weights = load_weights(location, "toy", 2)
        torch.testing.assert_close(weights.tensors, TENSORS, rtol=0, atol=0)
        assert (weights.notes, weights.version) == ({"x": [1], "y": "café"}, 1)
        assert weights.digest == hashlib.sha256((tmp_path / "b").read_bytes()).hexdigest()[:16]


def file_of(value=1.0, **header):
    header = {"kind": "toy", "version": 1, "notes": {}} | header
    return safetensors.torch.save({"a": torch.full((9,), value)}, {"hardmile": json.dumps(header)})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "cut short"),
        (file_of()[:-4], "cut short"),
        (b"some text, and no tensors", "not a safetensors file"),
        (safetensors.torch.save({"a": SHARED}), "not Hardmile's"),
        (file_of(kind="planner"), "holds planner weights"),
        (file_of(version=2), "version 2"),
        (file_of(float("nan")), "not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / WEIGHTS_FILE).write_bytes(content)
    with pytest.raises(HardmileError, match=f"{WEIGHTS_FILE}.*{cause}"):
        load_weights(tmp_path, "toy", 1)


def test_absent_weights_are_explained(tmp_path):
    with pytest.raises(HardmileError, match="absent does not exist"):
        load_weights(tmp_path / "absent", "toy", 1)
    with pytest.raises(HardmileError, match="not a training run"):
        load_weights(tmp_path, "toy", 1)
    (tmp_path / "run.json").write_text('{"job": "train"}')
    with pytest.raises(HardmileError, match="unfinished"):
        load_weights(tmp_path, "toy", 1)
