#!/usr/bin/env bash
# Starts Ray on the allocation, and runs one job there. Options of sbatch override those below.
#   sbatch --nodes=4 clusters/slurm.sh generate cluster=a100 planner=pdm_closed logs=/data/logs out=/data/run
# HARDMILE_IMAGE names the image, and Apptainer's own APPTAINER_BIND the folders that hold logs= and out=.
#SBATCH --job-name=hardmile
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@300
#SBATCH --open-mode=append
set -euo pipefail

image=${HARDMILE_IMAGE:-hardmile.sif}
port=${HARDMILE_PORT:-6379}
start_s=600
most_restarts=30

fail() {
    echo "hardmile: error: $1" >&2
    exit 1
}

[[ $# -gt 0 ]] || fail "give a job and its settings after the script's name"
[[ -e $image ]] || fail "there is no image $image; build it with apptainer, and name it in HARDMILE_IMAGE"

# srun and Apptainer pass the environment on, so the token is in no file and on no command line.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_TMPDIR=${RAY_TMPDIR:-/tmp/ray-$SLURM_JOB_ID}
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0  # or Ray would hold the nodes 30 s after the job
export HF_HUB_OFFLINE=1  # published weights must already be in the cache
unset PYTHONPATH PYTHONHOME  # the host's packages would shadow the image's

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address=${nodes[0]}:$port  # this script runs on the first node
inside=(apptainer exec --nv "$image")
steps=()
driver=
signalled=

start_ray() {
    srun --nodes=1 --ntasks=1 --cpu-bind=none --nodelist="$1" "${inside[@]}" ray start --block "${@:2}" &
    steps+=("$!")
}

wait_for_nodes() {
    local count='import sys, ray; ray.init(sys.argv[1]); print(sum(node["Alive"] for node in ray.nodes()))'
    until [[ $signalled || $(timeout 60 "${inside[@]}" python -c "$count" "$address" 2>/dev/null) == "$1" ]]; do
        for step in "${steps[@]}"; do
            kill -0 "$step" 2>/dev/null || fail "Ray ended on a node before the job began; see above"
        done
        ((SECONDS < start_s)) || fail "Ray did not get $1 nodes at $address within $start_s s"
        sleep 2
    done
}

# USR1 warns of the time limit. TERM is scancel or a preemption, which Slurm requeues by itself.
trap 'signalled=USR1; kill $driver 2>/dev/null || true' USR1
trap 'signalled=TERM; kill $driver 2>/dev/null || true' TERM
trap 'kill "${steps[@]}" 2>/dev/null || true; wait' EXIT

start_ray "${nodes[0]}" --head --port="$port" --include-dashboard=false --disable-usage-stats
wait_for_nodes 1
for node in "${nodes[@]:1}"; do
    start_ray "$node" --address="$address"
done
wait_for_nodes "${#nodes[@]}"

status=130
if [[ ! $signalled ]]; then
    "${inside[@]}" hardmile "$@" cluster.address="$address" &
    driver=$!
    # A signal ends `wait` at once, while the job still commits what is finished.
    until wait "$driver" && status=0; do
        status=$?
        kill -0 "$driver" 2>/dev/null || break
    done
fi
if [[ $signalled == USR1 && $status != 0 ]] && ((${SLURM_RESTART_COUNT:-0} < most_restarts)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
