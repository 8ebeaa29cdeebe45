#!/usr/bin/env bash
# Trains on several nodes, and queues itself again when its time runs out. Adjust the first five options.
#
#   sbatch launch/slurm.sbatch --gin_file=nguni_byt5.gin --gin.MODEL_DIR=/shared/runs/byt5
#
# JAX gives each task one GPU, so there must be as many tasks as GPUs. Each task reads the whole initial model,
# so --mem, which is for one node, must grow with the model and with the tasks on a node.

#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --mem=128G
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append

# From SLURM 22.05 to early 23.11, srun does not inherit --cpus-per-task.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" t5x train --multihost "$@"
status=$?
if ((status == 138)); then # It saved on SIGUSR1.
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
