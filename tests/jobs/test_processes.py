"""Jobs as processes of their own: killed, run twice at once, and watched."""

import ipaddress
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from run_rows import assert_same_rows

from hardmile.engine.storage import HardmileError
from hardmile.pipelines.generate import generate

HARDMILE = str(Path(sys.executable).with_name("hardmile"))


SETTINGS = {
    "planner": "constant_velocity",
    "renderer": "none",
    "traffic": "rules",
    "samples": 120,
    "shard_mb": 3,
}


def command(town, out):
    return [HARDMILE, "generate", f"logs={town}", f"out={out}", *(f"{k}={v}" for k, v in SETTINGS.items())]


def started_until(words, condition):
    process = subprocess.Popen(words, start_new_session=True, stdout=subprocess.DEVNULL)
    while not condition():
        assert process.poll() is None, "the job ended before the moment to kill it"
        time.sleep(0.005)
    return process


@pytest.mark.long
def test_a_run_killed_while_it_commits_ends_with_the_rows_of_an_unbroken_one(town, tmp_path, without_ray):
    clean, broken = tmp_path / "clean", tmp_path / "broken"
    generate(logs=town, out=clean, **SETTINGS)

    process = started_until(command(town, broken), lambda: any(broken.glob("rollouts/*.parquet")))
    os.killpg(process.pid, signal.SIGSTOP)
    try:
        with pytest.raises(HardmileError, match="another job is writing"):
            generate(logs=town, out=broken, **SETTINGS)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    ids = [i for file in broken.glob("samples/*") if file.name[0] != "." for i in pq.read_table(file)[0]]
    assert len(ids) == len(set(ids))
    generate(logs=town, out=broken, **SETTINGS)
    assert_same_rows(broken, clean)
    assert not list(broken.glob("pending/*")) and not list(broken.rglob("*.partial"))


@pytest.mark.skipif(not shutil.which("strace"), reason="watching sockets needs strace")
def test_an_embedded_run_opens_no_socket_beyond_loopback(town, tmp_path):
    # Ray reads some of its settings at import, which a caller may have done first.
    script = "import ray\nfrom hardmile.pipelines.cli import main\nraise SystemExit(main())"
    job = [
        "mine",
        f"logs={town}",
        "scenes=[town-0-0000]",
        "planner=constant_velocity",
        f"out={tmp_path / 'run'}",
    ]
    watch = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg", "-s", "0"]
    words = [*watch, "-o", str(tmp_path / "calls"), sys.executable, "-c", script, *job]
    # Where a network namespace can be had, a failure of this test sends nothing anywhere.
    alone = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    if shutil.which("unshare") and subprocess.run([*alone, "true"]).returncode == 0:
        words = alone + words
    subprocess.run(words, check=True)

    found = re.findall(r'inet_addr\("(.*?)"\)|AF_INET6, "(.*?)"', (tmp_path / "calls").read_text())
    addresses = {ipaddress.ip_address(v4 or v6) for v4, v6 in found}
    assert addresses
    assert all((getattr(address, "ipv4_mapped", None) or address).is_loopback for address in addresses), (
        addresses
    )
