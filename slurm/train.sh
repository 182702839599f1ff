#!/usr/bin/env bash
# Runs every stage of a recipe, with one rank for each GPU. Before its time limit, it saves and requeues itself.
#
#   sbatch slurm/train.sh RECIPE [KEY=VALUE ...]
#   sbatch --nodes=2 --gpus-per-node=8 slurm/train.sh cnndm engine=fsdp
#
#SBATCH --job-name=segre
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
launch run "$@"
