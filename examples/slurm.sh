#!/bin/bash
#SBATCH --array=1-100 --gpus=1 --cpus-per-task=16 --mem=16G --time=1:00:00 --requeue
# Each task upscales one line of scenes.txt. A requeued task resumes.
sed -n "${SLURM_ARRAY_TASK_ID}p" scenes.txt | geosr upscale --from-list - --scale 4 -o upscaled/
