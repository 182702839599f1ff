#!/usr/bin/env bash
# Writes a sweep's table and plot, once its other jobs have ended in any way.
#
#   sbatch --dependency=afterany:JOB slurm/report.sh SWEEP [KEY=VALUE ...]
#
#SBATCH --job-name=segre-report
#SBATCH --mem=8G
#SBATCH --time=1:00:00

# SLURM runs a copy of this file, and knows the path of the original, followed by its arguments.
submitted=$(squeue --noheader --jobs="${SLURM_JOB_ID:?submit this script with sbatch}" --format=%o | head -n 1)
source "$(dirname "$(realpath "${submitted/%.sh */.sh}")")/job.sh" || exit
segre sweep "$@" --conclude
