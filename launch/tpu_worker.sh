#!/usr/bin/env bash
# The half of tpu.sh that runs on each worker. Any action can safely be repeated.
set -euo pipefail

cd "$(dirname "$0")/.."
job=$HOME/t2t-jax-job
mkdir -p "$job"
exec 9>"$job/lock" # a running job holds it
idle() { flock --wait 1 9; }

case $1 in
  install)
    idle || exit 0
    # The images' own Python is too old for JAX, so uv brings one.
    python3 -m pip install --quiet --user uv
    python3 -m uv venv --quiet --allow-existing --python 3.11 "$job/venv"
    python3 -m uv pip install --quiet --python "$job/venv/bin/python" --compile-bytecode \
      --reinstall-package t2t-jax --constraint constraints.txt '.[tpu]'
    ;;
  start)
    idle && [[ $(cat "$job/token" 2>/dev/null) != "$2" ]] || exit 0
    echo "$2" >"$job/token"
    rm -f "$job/exit"
    nohup setsid bash "launch/tpu_worker.sh" job "${@:3}" 8>&9 >>"$job/log" 2>&1 </dev/null &
    ;;
  job) # descriptor 8 keeps the lock that start took
    trap '' TERM # a shutdown signals every process; the exit status should still be recorded
    env --default-signal "$job/venv/bin/t2t-jax" "${@:2}" &
    echo $! >"$job/pid"
    wait $! && code=0 || code=$?
    echo "$code" >"$job/exit"
    ;;
  status)
    if idle; then echo "$HOSTNAME: exit $(cat "$job/exit" 2>/dev/null || echo unknown)"; else echo "$HOSTNAME: running"; fi
    ;;
  logs) tail -n 30 "$job/log" ;;
  stop) idle || kill -TERM "$(cat "$job/pid")" ;;
esac
