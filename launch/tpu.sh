#!/usr/bin/env bash
# Trains on a Spot TPU slice, and makes a new one after each preemption. Run it from a clone.
#
#   ZONE=us-west4-a launch/tpu.sh --gin_file=nguni_byt5.gin --gin.MODEL_DIR=gs://BUCKET/runs/byt5
#
# PROJECT may name a folder of gin files and SeqIO task modules. It is copied to every worker, its requirements.txt is
# installed, and the run starts in it.
#
# It creates a billed resource, and deletes it when the run ends or fails, or when you press Ctrl-C.
set -euo pipefail

: "${ZONE:?Set ZONE to one where you have TPU quota}"
name=nguni-$RANDOM
tpus() { gcloud compute tpus "$@" --zone="$ZONE" --quiet; }
state() { tpus queued-resources describe "$name" --format='value(state.state)'; }
on_all() { tpus tpu-vm ssh "$name" --worker=all --command="$1"; }
delete() { tpus queued-resources delete "$name" --force; }
refuse() { echo "error: $*" >&2 && exit 1; }

# gcloud looks at its key only when the slice is ready, which may be after hours in the queue.
check_ssh_key() {
  local key=$HOME/.ssh/google_compute_engine held fingerprint
  if held=$(ssh-add -l 2>/dev/null); then # An agent that holds any key must hold this one.
    fingerprint=$(ssh-keygen -lf "$key" 2>/dev/null | cut -d ' ' -f 2) ||
      refuse "gcloud has no usable ssh key yet. Run: ssh-keygen -t rsa -f $key && ssh-add $key"
    [[ $held == *"$fingerprint"* ]] || refuse "Your ssh agent does not hold gcloud's key. Run: ssh-add $key"
  elif [[ -e $key ]] && ! ssh-keygen -y -P '' -f "$key" &>/dev/null; then
    refuse "gcloud's ssh key needs a passphrase, and no agent holds it. Run: eval \"\$(ssh-agent)\" && ssh-add $key"
  fi
}
check_ssh_key

wheels=$(mktemp -d)
python3 -m pip wheel --quiet --no-deps --wheel-dir "$wheels" .
wheel=$(basename "$wheels"/*.whl)
worker_script=$(dirname "$0")/tpu_worker.sh
project=$(mktemp -d)/project
if [[ ${PROJECT:-} ]]; then cp -r "$PROJECT" "$project"; else mkdir "$project"; fi
touch "$project/requirements.txt"
install="python3 -m uv pip install -p env './${wheel}[tpu,pytorch]' -r project/requirements.txt"
folders=$(printf 'NGUNI_DATA_DIR=%q NGUNI_CACHE_DIR=%q' "${TPU_DATA_DIR:-}" "${TPU_CACHE_DIR:-}")
train="../env/bin/t5x train --multihost $(printf '%q ' "$@")"

while true; do
  tpus queued-resources create "$name" --node-id="$name" --spot \
    --accelerator-type="${ACCELERATOR:-v5litepod-16}" --runtime-version="${RUNTIME:-v2-alpha-tpuv5-lite}"
  trap delete EXIT
  until [[ $(state) =~ ACTIVE|FAILED|SUSPEND ]]; do sleep 30; done

  # The machines' own Python is too old. gcloud repeats a command whose connection drops, so each must bear that.
  if tpus tpu-vm scp "$wheels/$wheel" "$project" "$worker_script" "$name:" --recurse --worker=all &&
    on_all "pip install -q uv && python3 -m uv venv --allow-existing -p 3.14 env && $install" &&
    on_all "cd project && $folders bash ../tpu_worker.sh $train"; then
    exit 0
  fi
  sleep 120 # For a preemption to show.
  [[ $(state) =~ SUSPEND ]] || exit 1
  delete
  trap - EXIT
done
