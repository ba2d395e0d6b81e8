#!/bin/sh
# Slurm runs this before each process of a GPU task's step, and sets the variable that it prints.
# A step that was handed all the job's GPUs is narrowed to its task's. One that asked for others is left alone.
if [ "$SLURM_JOB_ID:$CUDA_VISIBLE_DEVICES" = "$SLURM_SLOTWISE_JOB_GPUS" ]; then
    echo "export CUDA_VISIBLE_DEVICES=$SLURM_SLOTWISE_TASK_GPUS"
fi
