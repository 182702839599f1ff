# Your cluster's settings, all in this file. Every job reads it, and so does `segre sweep --submit`. Read it into your
# shell too, before `sbatch` and `segre fetch`:
#
#   source slurm/site.sh
#
# It may lie anywhere: this line tells jobs and sweeps where.
export SEGRE_SITE="$(realpath "${BASH_SOURCE[0]:-$0}")"

# export SBATCH_PARTITION=gpu
# export SBATCH_ACCOUNT=my-project

# torch brings its own CUDA, which needs a recent driver: 580 or later for CUDA 13. No cuda module is needed.
# source "$HOME/segre-dist/.venv/bin/activate"

# The interface between the nodes, if a host's name resolves to loopback or to a slow network.
# export GLOO_SOCKET_IFNAME=ib0 NCCL_SOCKET_IFNAME=ib0

# One folder that every node sees, for runs with a relative output_dir and for all caches.
# export SEGRE_SCRATCH="/scratch/$USER/segre"
if [[ -n ${SEGRE_SCRATCH:-} ]]; then
    export SEGRE_CACHE="${SEGRE_CACHE:-$SEGRE_SCRATCH/cache/segre}" HF_HOME="${HF_HOME:-$SEGRE_SCRATCH/cache/huggingface}"
fi

# Options of sbatch for a sweep's jobs, over those in each script's header.
# SEGRE_SBATCH_MLE="--gpus-per-node=4"
# SEGRE_SBATCH_CANDIDATES="--array=0-31"
# SEGRE_SBATCH_POINTS="--nodes=2 --gpus-per-node=4 --time=2-00:00:00"
# SEGRE_SBATCH_REPORT="--partition=cpu"

# Jobs use only what `segre fetch` has downloaded. If your compute nodes have a network:
# export HF_HUB_OFFLINE=0

# A job that is stopped more often than this gives up, since its time limit may be too short to get anywhere.
# SEGRE_MAX_REQUEUES=100
