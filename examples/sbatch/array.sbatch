#!/bin/bash
# An ordinary array script: gateway run array.sbatch
#SBATCH -J squares
#SBATCH --array=1-9:4%2   # 1, 5 and 9, two at a time
#SBATCH -t 5
#SBATCH -o square-%a.txt

echo $((SLURM_ARRAY_TASK_ID * SLURM_ARRAY_TASK_ID))
