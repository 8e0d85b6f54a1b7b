#!/bin/bash
# sbatch fedrock.sbatch            one round of training, on every node of the job
# sbatch fedrock.sbatch rock       characterise the site's rock images and simulate flow, on a Dask cluster
#
# Compute nodes seldom reach the drop: run `fedrock pull` before this and `fedrock push` after it.
#SBATCH --job-name=fedrock
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=12:00:00
#SBATCH --dependency=singleton
##SBATCH --gpus-per-node=4
set -euo pipefail

export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}
python=@{python}
cd @{workspace}
fedrock=("$python" -P -m fedrock.cli)

case "${1:-train}" in
train)
  # One process for each GPU. The first charges the ledger, adds the noise and writes the bundle.
  srun "$python" -P -m torch.distributed.run \
    --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "${SLURM_GPUS_ON_NODE:-1}" \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$SLURMD_NODENAME:${FEDROCK_PORT:-29500}" \
    --no-python "${fedrock[@]}" client train
  ;;
rock)
  # Dask runs whatever reaches its port: use it only on a network that outsiders cannot reach.
  scheduler="tcp://$SLURMD_NODENAME:${FEDROCK_PORT:-8786}"
  trap 'kill $(jobs -p)' EXIT
  "$python" -P -m dask scheduler --host "$scheduler" --no-dashboard --dashboard-address 127.0.0.1:0 &
  srun "$python" -P -m dask worker "$scheduler" --no-dashboard --nthreads "$SRUN_CPUS_PER_TASK" &
  "${fedrock[@]}" rock characterize --scheduler "$scheduler"
  "${fedrock[@]}" rock flow --scheduler "$scheduler"
  ;;
*)
  echo "Usage: sbatch fedrock.sbatch [train|rock]" >&2
  exit 2
  ;;
esac
