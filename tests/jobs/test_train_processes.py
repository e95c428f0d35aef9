"""The training job as a process of its own: watched and interrupted."""

import ipaddress
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
from learning import toy_recipe

pytestmark = pytest.mark.long


def command(out):
    settings = ["model=behavior_flow", "steps=100", "checkpoint_every_s=0.1", "cluster.workers=2"]
    return [sys.executable, toy_recipe.__file__, "train", f"out={out}", *settings]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    words = command(folder / "run")
    if shutil.which("strace"):
        calls = "trace=bind,connect,sendto,sendmsg,sendmmsg"
        words = ["strace", "-f", "--seccomp-bpf", "-e", calls, "-s", "0", "-o", folder / "calls", *words]
    # Where a network namespace can be had, a failure of this test sends nothing anywhere.
    alone = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    if shutil.which("unshare") and subprocess.run([*alone, "true"]).returncode == 0:
        words = alone + words
    (folder / "home").mkdir()
    done = subprocess.run(
        words, env=os.environ | {"HOME": str(folder / "home")}, cwd=folder / "home", capture_output=True
    )
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return folder


@pytest.mark.skipif(not shutil.which("strace"), reason="watching sockets needs strace")
def test_training_opens_no_socket_beyond_loopback(unbroken):
    found = re.findall(r'inet_addr\("(.*?)"\)|AF_INET6, "(.*?)"', (unbroken / "calls").read_text())
    addresses = {ipaddress.ip_address(v4 or v6) for v4, v6 in found}
    assert addresses
    assert all((getattr(each, "ipv4_mapped", None) or each).is_loopback for each in addresses), addresses


def test_training_leaves_only_its_own_files(unbroken):
    assert not list((unbroken / "home").iterdir())
    ours = {".lock", "run.json", "summary.json", "losses.jsonl", "checkpoint.pt", "weights.safetensors"}
    assert {file.name for file in (unbroken / "run").iterdir()} == ours | {".claims"}


def test_an_interrupted_run_ends_with_the_weights_of_an_unbroken_one(unbroken, tmp_path):
    process = subprocess.Popen(command(tmp_path), start_new_session=True)
    while not (tmp_path / "checkpoint.pt").exists():
        assert process.poll() is None, "the job ended before the moment to stop it"
        time.sleep(0.005)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 130 and not (tmp_path / "weights.safetensors").exists()
    subprocess.run(command(tmp_path), check=True)
    weights = "weights.safetensors"
    assert (tmp_path / weights).read_bytes() == (unbroken / "run" / weights).read_bytes()
