#!/bin/bash
# sbatch train.sbatch train.py ARGUMENTS...
#
# srun starts one torchrun on each node. After a failure the verdict is at the end of the job's log.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:8
#SBATCH --open-mode=append
set -u

export NCCLGUARD_DIR=${NCCLGUARD_DIR:-$SLURM_SUBMIT_DIR/dossiers} # every node must see it
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

srun --kill-on-bad-exit ncclguard run -- \
  torchrun --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node="$SLURM_GPUS_ON_NODE" \
  --rdzv-backend=c10d --rdzv-endpoint="$first_node:29500" --rdzv-id="$SLURM_JOB_ID" "$@"
status=$?

if ((status != 0)); then
  ncclguard report "$NCCLGUARD_DIR/$SLURM_JOB_ID"
fi
exit "$status"
