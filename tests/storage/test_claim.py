import pytest

from hardmile.engine.storage import Folder, HardmileError, claim
from hardmile.engine.storage.claim import only_writer


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path, monkeypatch):
    monkeypatch.setattr(claim, "BEAT_S", 0.1)
    # Each claim comes from another machine, so that no lock decides.
    monkeypatch.setattr(claim.socket, "gethostname", map(str, range(9)).__next__)
    if request.param == "s3":
        return Folder.at(f"{request.getfixturevalue('s3').uri}/{tmp_path.name}")
    return Folder.at(tmp_path)


def test_a_second_writer_is_refused_until_the_first_has_left(root):
    with only_writer(root) as first:
        with pytest.raises(HardmileError, match="another job is writing"), only_writer(root):
            pass
        first.write_json("a.json", 1)
    with only_writer(root) as second:
        second.write_json("a.json", 2)
    assert root.read_json("a.json") == 2 and root.names() == ["a.json"]


def test_a_silent_writer_is_taken_over_and_can_then_change_nothing(root, monkeypatch):
    monkeypatch.setattr(claim._Claim, "keep", lambda *_: None)
    with only_writer(root) as stalled:
        with pytest.raises(HardmileError, match="taken over"), (stalled / "t").publish("late") as stream:
            stream.write(b"half")
            with only_writer(root) as successor:
                (successor / "t").write_json("a.json", 2)
        with pytest.raises(HardmileError, match="taken over"):
            (stalled / "t").remove("a.json")
    assert (root / "t").names() == ["a.json"]
