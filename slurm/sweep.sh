#!/usr/bin/env bash
# Runs the points of a sweep as an array. `segre sweep SWEEP --submit` submits it, with the candidates before it and
# the report after it. By hand:
#
#   sbatch --array=0-4 slurm/sweep.sh SWEEP [KEY=VALUE ...]
#
#SBATCH --job-name=segre-points
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-gpu=4
#SBATCH --mem=64G
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# SLURM runs a copy of this file, and knows the path of the original, followed by its arguments.
submitted=$(squeue --noheader --jobs="${SLURM_JOB_ID:?submit this script with sbatch}" --format=%o | head -n 1)
source "$(dirname "$(realpath "${submitted/%.sh */.sh}")")/job.sh" || exit
launch sweep "$@" --index "${SLURM_ARRAY_TASK_ID:?submit this script with --array}"
