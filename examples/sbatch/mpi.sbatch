#!/bin/bash
# An ordinary MPI script. IMAGE has mpi4py: IMAGE=mpi.sif gateway run mpi.sbatch -- ../mpi/all_reduce.py
#SBATCH --job-name=all-reduce
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --mem-per-cpu=500M
#SBATCH --time=10
#SBATCH --output=%x-%j.out

export PMIX_MCA_psec=native PMIX_MCA_gds=hash OMPI_MCA_smsc=^cma
echo "$SLURM_NTASKS ranks on $SLURM_JOB_NODELIST"
srun --mpi=pmix apptainer exec "$IMAGE" python3 "$1"
