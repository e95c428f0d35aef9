import os
import pickle
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from s3_server import with_keys

from hardmile.engine.storage import Folder, HardmileError, StorageFault, exists, local_copy, shown
from hardmile.engine.storage.locations import joined, name_of, parent_of, read_whole


def put(folder, name, content):
    with Folder.at(folder).publish(name) as stream:
        stream.write(content)


@pytest.mark.parametrize(
    "uri",
    [
        "gs://anonymous@bucket/run?endpoint_override=127.0.0.1:9&scheme=http",
        "s3://hardmile/run?endpoint_override=127.0.0.1:9&scheme=http&region=eu-west-1",
        "s3://hardmile",
    ],
)
def test_a_folder_comes_back_from_its_text(s3, uri):
    assert str(Folder.at(uri)) == uri
    odd = Folder.at(uri) / "café #1" / "100%20?"
    assert Folder.at(str(odd)) == odd == pickle.loads(pickle.dumps(odd))
    assert joined(uri, "café #1/x/..", "100%20?") == str(odd)
    assert (name_of(odd), parent_of(parent_of(odd))) == ("100%20?", uri)


def test_credentials_work_and_never_show(s3_folder, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    folder = Folder.at(with_keys(s3_folder))
    put(folder, "a", b"1")
    assert str(folder) == s3_folder.replace("://", "://***@")
    assert read_whole(str(folder / "a")) == b"1"
    with pytest.raises(StorageFault) as denied:
        exists(with_keys(f"{s3_folder}/a", "se/cret"))
    with pytest.raises(HardmileError) as malformed:
        Folder.at(with_keys(f"{s3_folder}?no_such_option=1", "se/cret"))
    assert "cret" not in f"{denied.value}{malformed.value}{folder!r}"
    assert shown("wan:abfs://c@a.net/x?sv=1&sig=abc&se=2") == "wan:abfs://c@a.net/x?sv=1&sig=***&se=2"
    assert shown("hdfs://host:8020/a@b") == "hdfs://host:8020/a@b"


def test_a_file_appears_whole_and_behind_the_fence_with_no_other_object(s3, s3_folder):
    def refuse():
        raise HardmileError("fenced")

    folder, before = Folder.at(s3_folder), len(s3.requests)
    put(folder, "a", b"old")
    assert {request.split()[1].partition("?")[0] for request in s3.requests[before:]} == {f"/{folder.path}/a"}
    with pytest.raises(RuntimeError), folder.publish("a") as stream:
        stream.write(b"ne")
        raise RuntimeError
    with pytest.raises(HardmileError, match="fenced"):
        put(replace(folder, fence=refuse), "a", b"new")
    put(folder, "empty", b"")
    assert folder.sizes() == {"a": 3, "empty": 0}
    assert (folder / "a").read() == b"old"


def test_an_upload_that_is_cut_leaves_the_earlier_file(s3, s3_folder):
    put(s3_folder, "a", b"old")
    before = len(s3.requests)
    with ThreadPoolExecutor(1) as pool:
        upload = pool.submit(put, s3_folder, "a", bytes(64 << 20))
        while not upload.done() and not any("partNumber" in each for each in s3.requests[before:]):
            os.sched_yield()
        with s3.interrupted():
            assert isinstance(upload.exception(), StorageFault)
    assert read_whole(f"{s3_folder}/a") == b"old"


def test_a_copy_is_made_once_for_each_version_and_is_private(s3, s3_folder, tmp_path):
    put(s3_folder, "a.pt", b"one")
    before = len(s3.requests)
    with ThreadPoolExecutor(4) as pool:
        (first,) = set(pool.map(local_copy, [f"{s3_folder}/a.pt"] * 4))
    assert sum(request.startswith("GET") for request in s3.requests[before:]) == 1
    put(s3_folder, "a.pt", b"two")
    assert (first.name, first.read_bytes()) == ("a.pt", b"one")
    assert local_copy(f"{s3_folder}/a.pt").read_bytes() == b"two"
    assert [stat.S_IMODE(each.stat().st_mode) for each in (tmp_path / "cache").iterdir()] == [0o700]
    assert local_copy(tmp_path) == local_copy(f"file://{tmp_path}") == tmp_path


def test_a_folder_is_copied_as_far_as_it_is_asked_for(s3_folder, tmp_path, monkeypatch):
    for name in ("vae/config.json", "vae/notes.md", "text/config.json"):
        put(s3_folder, name, name.encode())
    copy = local_copy(s3_folder, ["vae/*.json"])
    assert [file.read_text() for file in copy.rglob("*.*")] == ["vae/config.json"]
    assert local_copy(s3_folder) == copy and len(list(copy.rglob("*.*"))) == 3
    with pytest.raises(FileNotFoundError):
        local_copy(f"{s3_folder}/absent")
    monkeypatch.setenv("HARDMILE_CACHE", str(copy / "vae/notes.md"))
    with pytest.raises(StorageFault, match="HARDMILE_CACHE"):
        local_copy(s3_folder)
