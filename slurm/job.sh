# What the batch scripts share. It is sourced.

fail() { echo "Error: $1" >&2; exit 2; }

source "${SEGRE_SITE:-$(dirname "${BASH_SOURCE[0]}")/site.sh}"
set -eo pipefail

if ! command -v segre >/dev/null; then
    [[ -x .venv/bin/segre ]] || fail "segre is not on the PATH. Activate its environment in slurm/site.sh."
    export PATH="$PWD/.venv/bin:$PATH"
fi
export HF_HUB_OFFLINE="${HF_HUB_OFFLINE:-1}"

# Compile caches on a shared file system stall on its locks.
local_cache="${TMPDIR:-/tmp}/segre-$SLURM_JOB_ID"
export TRITON_CACHE_DIR="${TRITON_CACHE_DIR:-$local_cache/triton}"
export TORCH_EXTENSIONS_DIR="${TORCH_EXTENSIONS_DIR:-$local_cache/extensions}"

# Runs `segre ARGUMENTS` with one rank for each GPU of each node, and requeues the job if the ranks saved and stopped.
launch() {
    local ranks=$(( ${SLURM_GPUS_ON_NODE:-0} > 0 ? SLURM_GPUS_ON_NODE : ${SLURM_NTASKS_PER_NODE:-1} ))
    local cpus=$(( ${SLURM_CPUS_PER_TASK:-1} * ${SLURM_NTASKS_PER_NODE:-1} / ranks )) status=0 ending=
    cpus=${SLURM_CPUS_PER_GPU:-$(( cpus > 0 ? cpus : 1 ))}
    unset SLURM_CPUS_PER_GPU  # which srun refuses beside --cpus-per-task
    export OMP_NUM_THREADS="${OMP_NUM_THREADS:-$cpus}"

    # SLURM's warnings go to the ranks alone. This shell gets TERM only when SLURM itself ends or requeues the job.
    trap 'ending=yes' TERM
    # A rank that ends alone takes the others with it. Killing them at once would hide the exit code of a stop.
    srun --ntasks=$(( ranks * SLURM_JOB_NUM_NODES )) --ntasks-per-node="$ranks" --cpus-per-task="$cpus" \
        --kill-on-bad-exit=0 --wait=30 segre "$@" || status=$?

    if (( status == 75 )) && [[ -z $ending ]]; then
        (( ${SLURM_RESTART_COUNT:-0} < ${SEGRE_MAX_REQUEUES:-100} )) || fail "the job was requeued too often."
        echo "Requeueing job $SLURM_JOB_ID" >&2
        # The last task of an array has the array's own id, which would requeue all of its tasks.
        scontrol requeue "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
    fi
    exit "$status"
}
