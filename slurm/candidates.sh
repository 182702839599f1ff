#!/usr/bin/env bash
# Writes a recipe's candidates as an array, each task a part of them. Number the tasks from 0, without gaps.
#
#   job=$(sbatch --parsable --array=0-31 slurm/candidates.sh RECIPE [KEY=VALUE ...])
#   sbatch --dependency=afterok:$job slurm/train.sh RECIPE [KEY=VALUE ...]
#
#SBATCH --job-name=segre-candidates
#SBATCH --array=0-7
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# SLURM runs a copy of this file, and knows the path of the original, followed by its arguments.
submitted=$(squeue --noheader --jobs="${SLURM_JOB_ID:?submit this script with sbatch}" --format=%o | head -n 1)
source "$(dirname "$(realpath "${submitted/%.sh */.sh}")")/job.sh" || exit
launch candidates "$@" --part "$SLURM_ARRAY_TASK_ID" $(( SLURM_ARRAY_TASK_MAX + 1 ))
