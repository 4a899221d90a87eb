#!/usr/bin/env bash
# Runs t2t-jax on a Slurm allocation, one task to a GPU, and requeues until the job is done.
#
#   sbatch --nodes=4 launch/slurm.sh train --config CONFIG --workdir SHARED_FOLDER
#   launch/slurm.sh --dry-run train ...
#
# Submit it where t2t-jax is on the PATH. Options given to sbatch override those below.
#SBATCH --job-name=t2t-jax
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@180
set -euo pipefail

if [[ ${1-} == --dry-run ]]; then
  printf '%q ' srun t2t-jax "${@:2}"
  echo
  exit
fi
[[ ${SLURM_JOB_ID-} ]] || { echo "Error: Submit this with sbatch, or give --dry-run." >&2 && exit 1; }

# Three minutes before the time limit, the signal above makes the tasks save and exit with 75.
# After a preemption or a node's failure, Slurm requeues by itself.
srun t2t-jax "$@" && code=0 || code=$?
if ((code == 75)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$code"
