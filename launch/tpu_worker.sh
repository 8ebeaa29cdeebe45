#!/usr/bin/env bash
# Runs a command at most once on this machine, prints its output, and exits with its status. tpu.sh copies it to each
# worker.
#
# gcloud runs its ssh command again when a connection drops. The trainer must outlive the first connection, and the
# second must follow that trainer and not start another.
set -euo pipefail

export TRAINER_STATE=$HOME/trainer
mkdir -p "$TRAINER_STATE"
touch "$TRAINER_STATE/log"

run_unless_started() {
  [[ -e $TRAINER_STATE/started ]] && return
  touch "$TRAINER_STATE/started"
  "$@"
  echo $? >"$TRAINER_STATE/status"
}
export -f run_unless_started

# A later call waits for the lock, so its background job too ends when the trainer does.
setsid --wait flock --close "$TRAINER_STATE/lock" bash -c 'run_unless_started "$@"' trainer "$@" \
  </dev/null >>"$TRAINER_STATE/log" 2>&1 &
tail --lines=+1 --follow --pid=$! "$TRAINER_STATE/log"

if [[ ! -s $TRAINER_STATE/status ]]; then
  echo "error: The trainer on this worker was killed before it could record its exit status." >&2
  exit 1
fi
exit "$(<"$TRAINER_STATE/status")"
