"""The files in clusters/, against their schemas and linters, and the rules that keep a cluster closed."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from ray_cluster import wait_for

from hardmile.actors.capacity import Machine, Resources, Room
from hardmile.pipelines.cli import _settings
from hardmile.pipelines.settings import resolve
from hardmile.pipelines.verbs import config_class

ROOT = Path(__file__).resolve().parents[2]
TEXTS = {file.name: file.read_text() for file in (ROOT / "clusters").iterdir()}
LOCKED = dict(line.split("==") for line in (ROOT / "requirements.lock").read_text().split())
RAY_JOB, *OTHER_RESOURCES = yaml.safe_load_all(TEXTS["kuberay.yaml"])
KUBERAY = RAY_JOB["spec"]["rayClusterSpec"]
GROUPS = [KUBERAY["headGroupSpec"], *KUBERAY["workerGroupSpecs"]]


def launcher(name):
    from ray.autoscaler._private.util import prepare_config

    return prepare_config(yaml.safe_load(TEXTS[name]))


def config_of(command):
    verb, *words = shlex.split(command)
    return resolve(config_class(verb), _settings(words))


@pytest.mark.parametrize(("linter", "name"), [("shellcheck", "slurm.sh"), ("hadolint", "Dockerfile")])
def test_linters_find_nothing(linter, name):
    if not (program := shutil.which(linter, path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")):
        pytest.skip(f"{linter} is absent; `make test` installs it where it can")
    ended = subprocess.run([program, ROOT / "clusters" / name], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (0, "")


@pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml", "kuberay.yaml", "slurm.sh"])
def test_each_command_resolves(name):
    text = RAY_JOB["spec"]["entrypoint"] if name == "kuberay.yaml" else TEXTS[name]
    (command,) = re.findall(r"(?:hardmile|hardmile submit|slurm\.sh) (\w+ \w+=.*)", text)
    assert config_of(command).cluster.name == "a100"


@pytest.mark.parametrize("name", TEXTS)
def test_nothing_is_open_and_no_token_is_written_down(name):
    assert not re.search(r"0\.0\.0\.0|::/0|LoadBalancer|NodePort|host(Network|Port)", TEXTS[name])
    assert not re.search(r"\$\{?RAY_AUTH_TOKEN|RAY_AUTH_TOKEN\b[=:](?!\$\(od )", TEXTS[name])
    assert re.search(r"mode: token|RAY_AUTH_MODE=token", TEXTS[name])
    assert re.search(r"disable-usage-stats|RAY_USAGE_STATS_ENABLED=0", TEXTS[name])


@pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml"])
def test_a_launcher_file_is_valid_and_private(name):
    from ray.autoscaler._private.util import validate_config
    from ray.scripts.scripts import start

    config = launcher(name)
    validate_config(config)
    assert config["provider"]["use_internal_ips"] and not config["head_setup_commands"]
    head, worker = (
        start.make_context("start", shlex.split(config[f"{kind}_start_ray_commands"][-1])[2:]).params
        for kind in ("head", "worker")
    )
    assert head["dashboard_host"] == "127.0.0.1" and head["autoscaling_config"] and worker["address"]
    types = config["available_node_types"]
    assert types["head"]["resources"] == {"CPU": 0}
    assert config["max_workers"] == sum(types[kind]["max_workers"] for kind in ("cpu", "a100", "h100"))
    for kind, machine in ((kind, each["node_config"]) for kind, each in types.items()):
        assert ("spot" in repr(machine).lower()) == (kind != "head")
        if name == "aws.yaml":  # where these are absent, Ray makes open ones
            assert machine["SecurityGroupIds"] and machine["SubnetIds"] and machine["IamInstanceProfile"]
        else:
            (interface,) = machine["networkInterfaces"]
            assert interface["subnetwork"] and "accessConfigs" not in interface and machine["serviceAccounts"]


def test_the_kubernetes_resources_and_pods_are_valid():
    pods = [{"apiVersion": "v1", "kind": "Pod", **group["template"]} for group in GROUPS]
    assert {
        kubernetes_validate.validate(each, "1.34", strict=True) for each in [*pods, *OTHER_RESOURCES]
    } == {"1.34"}


def test_the_ray_job_scales_on_spot_machines_behind_its_policy():
    head, *workers = GROUPS
    assert KUBERAY["rayVersion"] == LOCKED["ray"] and KUBERAY["enableInTreeAutoscaling"]
    assert RAY_JOB["spec"]["backoffLimit"] > 0 and RAY_JOB["spec"]["shutdownAfterJobFinishes"]
    assert head["rayStartParams"]["num-cpus"] == "0" and head["serviceType"] == "ClusterIP"
    assert all(0 == group["minReplicas"] < group["maxReplicas"] for group in workers)
    markets = [group["template"]["spec"]["nodeSelector"]["karpenter.sh/capacity-type"] for group in GROUPS]
    assert markets == ["on-demand", "spot", "spot"]
    (policy,) = (each["spec"] for each in OTHER_RESOURCES if each["kind"] == "NetworkPolicy")
    assert all(
        group["template"]["metadata"]["labels"] == policy["podSelector"]["matchLabels"] for group in GROUPS
    )
    assert all(
        rule["from"] and all(peer["podSelector"] for peer in rule["from"]) for rule in policy["ingress"]
    )


def renderers_on(node_type, profile):
    pool = config_of(f"verify run=a cluster={profile}").cluster.renderer
    return Room([Machine.of(node_type["resources"])]).take(Resources(pool.cpus, 1, pool.memory_gb), 99)


def test_a_gpu_machine_has_room_for_its_profiles_renderer_on_every_card():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    # As the autoscaler reads it, which also checks it against Ray's schema.
    pods = _derive_autoscaling_config_from_ray_cr(
        {"metadata": {"name": "a", "namespace": "b"}, "spec": KUBERAY}
    )
    assert renderers_on(pods["available_node_types"]["gpu"], "a100") == 8
    machines = launcher("gcp.yaml")["available_node_types"]
    assert [renderers_on(machines[profile], profile) for profile in ("a100", "h100")] == [8, 8]


def test_the_image_installs_what_the_project_declares():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = project["project"]["optional-dependencies"]
    assert set(re.search(r'"\.\[(.*)\]"', TEXTS["Dockerfile"])[1].split(",")) == extras.keys() - {"dev"}
    assert (
        re.search(r"gsplat==(\S+)", TEXTS["Dockerfile"])[1] == re.search(r">=([\d.]+)", extras["cuda"][0])[1]
    )
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    needed = {*project["tool"]["setuptools"]["package-dir"].values(), "pyproject.toml", "requirements.lock"}
    assert rules[0] == "*"
    assert {rule[1:] for rule in rules if rule[0] == "!"} == needed | {"README.md", "LICENSE"}


# Slurm and the image, as far as the script sees them. The job ends with $ENDING, or else when told to.
STAND_INS = {
    "scontrol": 'if [ "$1" = show ]; then printf "a\\nb\\n"; else echo "scontrol $*" >> calls; fi',
    "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"',
    "apptainer": 'shift 3; exec "$@"',
    "ray": 'echo "ray $* ${#RAY_AUTH_TOKEN}" >> calls; exec /bin/sleep 60',
    "python": "grep -c ^ray calls",
    "sleep": "exec /bin/sleep 0.05",
    "hardmile": """trap '/bin/sleep 0.2; echo committed >> calls; exit 130' TERM
        echo "hardmile $#: $*" >> calls
        while [ -z "$ENDING" ]; do sleep; done; exit "$ENDING" """,
}


@pytest.mark.parametrize(
    ("ending", "status", "last_calls"),
    [
        ("0", 0, []),
        ("1", 1, []),
        (signal.SIGUSR1, 130, ["committed", "scontrol requeue 7"]),
        (signal.SIGTERM, 130, ["committed"]),
    ],
)
def test_the_slurm_script_waits_for_its_nodes_and_requeues_at_its_time_limit(
    tmp_path, ending, status, last_calls
):
    for name, script in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "hardmile.sif").touch()
    (calls := tmp_path / "calls").touch()
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "a,b"}
    variables["ENDING"] = ending if isinstance(ending, str) else ""
    command = [ROOT / "clusters" / "slurm.sh", "mine", "out=/a $(b)"]
    with subprocess.Popen(command, cwd=tmp_path, env=variables) as script:
        if not variables["ENDING"]:
            wait_for(lambda: "hardmile" in calls.read_text(), "the job")
            script.send_signal(ending)
    head, worker, job, *rest = calls.read_text().splitlines()
    assert "--head" in head and worker.endswith("--address=a:6379 64")
    assert (job, rest) == ("hardmile 3: mine out=/a $(b) cluster.address=a:6379", last_calls)
    assert script.returncode == status
