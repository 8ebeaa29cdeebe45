#!/usr/bin/env bash
# The GPU checks and benchmarks. They need JAX, Flax, Optax, Orbax, PyTorch, Transformers and pytest, with the
# packages from `make wheels`, but no network, TensorFlow, data or weights.
#
#   benchmarks/gpu.sh [checks | speed [WORKLOAD...] [OPTION...] | curves | memory]
#
# With no argument it runs them all. Where a command's time is limited, run each part, and each workload, alone.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python3 -m pip install --quiet --no-index --no-deps --target "$scratch/site" .wheels/*.whl
export PYTHONPATH="$scratch/site" HF_HUB_OFFLINE=1

checks() {
  python3 -m pytest -q --numprocesses 4 tests/test_{step,transformers_parity,xlmr_parity,decoding}.py
}

speed() {
  python3 -m benchmarks --models "$scratch/models" "$@"
}

train() {
  rm -rf "$scratch/run"
  python3 -m nguni_jax train --gin_file=nguni_byt5.gin --gin.MODEL_DIR="$scratch/run" \
    --gin.MIXTURE_OR_TASK_NAME=demo_span_corruption "$@"
}

# The validation losses of the two precisions should stay together.
curves() {
  for dtype in float32 bfloat16; do
    train --gin_file=byt5/small.gin --gin.DTYPE=$dtype --gin.TRAIN_STEPS=300 --gin.WARMUP_STEPS=30 --gin.BATCH_SIZE=8 \
      --gin.EVAL_PERIOD=50 --gin.LOG_PERIOD=50
  done
}

# Runs a command with no more memory than it would get on a card of this many GB.
within() {
  local mebibytes fraction
  mebibytes=$(nvidia-smi --query-gpu=memory.total --format=csv,noheader,nounits --id=0)
  fraction=$(python3 -c "from nguni_jax.gpu_memory import SHARE; print(SHARE * $1 * 1024 / $mebibytes)")
  XLA_CLIENT_MEM_FRACTION=$fraction "${@:2}"
}

# The large models adapt in 24 GB at the paper's batch, and fine-tune in 16 GB.
memory() {
  within 24 train --gin_file=byt5/large.gin --gin.TRAIN_STEPS=2
  within 24 speed mlm --peers --steps 2
  within 16 speed t2x headlines job --peers --steps 2 --seeds 1 --epochs 1
}

if (($#)); then
  "$@"
else
  status=0
  for part in checks "speed denoising mlm job t2x headlines translation search" curves memory; do
    benchmarks/gpu.sh $part || status=1
  done
  exit $status
fi
