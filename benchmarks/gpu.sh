#!/usr/bin/env bash
# The GPU checks and benchmarks. They need JAX, Flax, Optax, Orbax, PyTorch, Transformers, Hypothesis, pytest and
# pytest-xdist, with the packages from `make wheels`, but no network, TensorFlow, data or weights.
#
#   benchmarks/gpu.sh [PART...]
#
# The parts, most telling first, are adaptation, checks, memory, curves, finetuning, decoders
# and job. Each is meant to take
# under ten minutes on an H100 with 16 cores, and with none named all run. Those that time nothing (checks, memory and
# curves) may share the card with each other. REHEARSE=1 runs a part on any device, with tiny models.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python3 -m pip install --quiet --no-index --no-deps --no-compile --target "$scratch/site" .wheels/*.whl
export PYTHONPATH="$scratch/site" HF_HUB_OFFLINE=1 PYTHONUNBUFFERED=1 NGUNI_CACHE_DIR="$scratch/cache"

# Waits for the commands that were started in the background, and fails if one did.
wait_for_all() {
  local status=0
  for process in "$@"; do wait "$process" || status=1; done
  return $status
}

speed() {
  python3 -m benchmarks "$@" ${REHEARSE:+--rehearse --steps 2 --seeds 1 --epochs 1}
}

# Adapts a ByT5 of the size given, from random weights, in a run folder of the name given.
train() {
  python3 -m nguni_jax train --gin_file=nguni_byt5.gin --gin_file="byt5/$1.gin" ${REHEARSE:+--gin_file=demo.gin} \
    --gin.MODEL_DIR="$scratch/$2" --gin.MIXTURE_OR_TASK_NAME=demo_span_corruption "${@:3}"
}

# Runs a command with no more memory than it would get on a card of this many GB.
within() {
  local mebibytes=81559 fraction
  [[ ${REHEARSE:-} ]] || mebibytes=$(nvidia-smi --query-gpu=memory.total --format=csv,noheader,nounits --id=0)
  fraction=$(python3 -c "from nguni_jax.platform.gpu_memory import SHARE; print(SHARE * $1 * 1024 / $mebibytes)")
  XLA_CLIENT_MEM_FRACTION=$fraction "${@:2}"
}

adaptation() {
  speed denoising mlm
}

checks() {
  python3 -m pytest -q --numprocesses "$(($(nproc) / 2))" tests/test_{attention,step,conformance,transformers_parity,decoding,decoders,prompting}.py
}

# The large models adapt in 24 GB at the paper's batch, and fine-tune in 16 GB.
memory() {
  local started=()
  within 24 train large memory --gin.TRAIN_STEPS=2 --gin.EVAL_PERIOD=0 & started+=($!)
  within 24 speed mlm --peers --steps 1 & started+=($!)
  within 16 speed t2x headlines job --peers --steps 1 --seeds 1 --epochs 1 & started+=($!)
  wait_for_all "${started[@]}"
}

# The validation losses of plain attention in float32 and of fused attention in bfloat16 must stay together.
curves() {
  local started=()
  for dtype in float32 bfloat16; do
    train small $dtype --gin.DTYPE=$dtype --gin.TRAIN_STEPS=100 --gin.WARMUP_STEPS=30 --gin.BATCH_SIZE=4 \
      --gin.EVAL_PERIOD=25 --gin.DEVICE_MEMORY_GB=12 >"$scratch/$dtype.log" 2>&1 & started+=($!)
  done
  wait_for_all "${started[@]}" || { tail "$scratch"/*.log; return 1; }
  grep -E "^Devices|^Using|validation loss" "$scratch"/{float32,bfloat16}.log --no-filename
  [[ ${REHEARSE:-} ]] || grep -q "^Devices.*cuDNN attention" "$scratch/bfloat16.log"
  python3 - "$scratch"/{float32,bfloat16}/training_eval/metrics.jsonl <<'PYTHON'
import json, sys
exact, fast = ([json.loads(line)["loss"] for line in open(path)] for path in sys.argv[1:])
worst = max(abs(y / x - 1) for x, y in zip(exact, fast, strict=True))
print(f"The validation losses differ by at most {worst:.1%}.")
sys.exit(worst > 0.03)
PYTHON
}

finetuning() {
  speed t2x headlines translation search --peers eager
}

decoders() {
  speed lm generation prompting --peers eager
}

job() {
  speed job --peers eager
}

parts=(adaptation checks memory curves finetuning decoders job)
for part in "$@"; do
  [[ " ${parts[*]} " == *" $part "* ]] || { echo "There is no part $part. The parts are: ${parts[*]}." >&2; exit 2; }
done
if (($# == 1)); then
  "$1"
else
  status=0
  for part in "${@:-${parts[@]}}"; do benchmarks/gpu.sh "$part" || status=1; done
  exit $status
fi
