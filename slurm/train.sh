#!/usr/bin/env bash
# Runs every stage of a recipe on one node, with one rank for each GPU.
#
#   sbatch slurm/train.sh RECIPE [KEY=VALUE ...]
#   sbatch --gpus-per-node=8 --partition=gpu slurm/train.sh cnndm output_dir=/scratch/cnndm
#
# Submit it with the environment active, or from a folder that has a .venv. The same command resumes a stopped run.
#
#SBATCH --job-name=segre
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

fail() { echo "Error: $1" >&2; exit 2; }
(( $# )) || fail "name a recipe: sbatch slurm/train.sh RECIPE [KEY=VALUE ...]"
(( ${SLURM_JOB_NUM_NODES:-1} == 1 )) || fail "this script runs on one node. Ask for --nodes=1."

# SLURM runs a copy of this file, so its own path says nothing about where the project is.
if ! command -v segre >/dev/null; then
    [[ -x .venv/bin/segre ]] || fail "segre is not on the PATH. Activate its environment before sbatch."
    export PATH="$PWD/.venv/bin:$PATH"
fi

# Compile caches on a shared file system stall on its locks.
local_cache="${TMPDIR:-/tmp}/segre-${SLURM_JOB_ID:-$$}"
export TRITON_CACHE_DIR="${TRITON_CACHE_DIR:-$local_cache/triton}"
export TORCH_EXTENSIONS_DIR="${TORCH_EXTENSIONS_DIR:-$local_cache/extensions}"

ranks="${SLURM_GPUS_ON_NODE:-1}"
if (( ranks == 1 )); then
    exec segre run "$@"
fi
# torchrun leaves CUDA_VISIBLE_DEVICES as SLURM set it, and --standalone takes a free port.
exec torchrun --standalone --nproc-per-node "$ranks" --no-python segre run "$@"
