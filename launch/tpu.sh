#!/usr/bin/env bash
# Runs t2t-jax on a Cloud TPU slice, from your own machine.
#
#   launch/tpu.sh --name NAME --zone ZONE [--type v5litepod-16] [--project ID] [--on-demand]
#                 [--evaluate CORPUS] [--dry-run] ACTION [arguments of t2t-jax]
#
#   run ARGS...    all of the below until the job is done, through any number of preemptions
#   create         queue for a spot slice
#   install        copy this checkout to every worker, and install it
#   start ARGS...  start t2t-jax ARGS on every worker, unless a job is running
#   status         the slice's state, and each worker's
#   logs           the end of every worker's log
#   stop           ask the job to save and exit; end `run` first, or it starts the job again
#   delete         give the slice back
#
# With --evaluate, the first worker's CPU scores each checkpoint on that corpus.
set -euo pipefail

usage() { sed -n '2,/^set/s/^# \{0,1\}//p' "$0"; }
fail() { echo "Error: $*" >&2 && exit 1; }

name='' zone='' project='' type='' evaluate='' spot=--spot dry_run=''
while [[ ${1-} == -* ]]; do
  case $1 in
    --name=* | --zone=* | --project=* | --type=* | --evaluate=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
    --name | --zone | --project | --type | --evaluate) printf -v "${1#--}" %s "${2?$1 needs a value}" && shift ;;
    --on-demand) spot='' ;;
    --dry-run) dry_run=yes ;;
    -h | --help) usage && exit ;;
    *) fail "There is no option $1. See $0 --help." ;;
  esac
  shift
done
[[ $name && $zone && $# -gt 0 ]] || fail "Give --name, --zone and an action. See $0 --help."

# Quotes words for a worker's shell.
quoted() { for word; do printf "'%s' " "$(printf %s "$word" | sed "s/'/'\\\\''/g")"; done; }

tpus() {
  set -- gcloud compute tpus "$@" "--zone=$zone" ${project:+"--project=$project"} --quiet
  if [[ $dry_run ]]; then printf '%q ' "$@" && echo; else "$@"; fi
}
on_workers() { tpus tpu-vm ssh "$name" "--worker=${only:-all}" "--command=$1"; }
worker() { on_workers "bash t2t-jax/launch/tpu_worker.sh $(quoted "$@")"; }

workdir() {
  while (($#)); do
    case $1 in --workdir) echo "${2-}" ;; --workdir=*) echo "${1#*=}" ;; esac
    shift
  done
}

in_bucket() { [[ $(workdir "$@") == gs://* ]]; }

runtime() {
  case $type in
    v[234]-*) echo tpu-ubuntu2204-base ;;
    v5litepod-*) echo v2-alpha-tpuv5-lite ;;
    v5p-*) echo v2-alpha-tpuv5 ;;
    v6e-*) echo v2-alpha-tpuv6e ;;
    *) fail "--type is '$type'. Name a slice such as v4-8, v5litepod-16, v5p-8 or v6e-8." ;;
  esac
}

create() {
  version=$(runtime)
  tpus queued-resources create "$name" "--node-id=$name" "--accelerator-type=$type" \
    "--runtime-version=$version" ${spot:+"$spot"}
}

install() (
  cd "$(dirname "$0")/.."
  archive=$(mktemp)
  trap 'rm -f "$archive"' EXIT
  git ls-files -z --cached --others --exclude-standard |
    while IFS= read -r -d '' file; do [[ ! -e $file ]] || printf '%s\0' "$file"; done |
    tar --null -czf "$archive" -T - &&
    tpus tpu-vm scp "$archive" "$name:t2t-jax.tgz" --worker=all &&
    on_workers 'mkdir -p t2t-jax && tar -xzf t2t-jax.tgz -C t2t-jax' &&
    worker install
)

# gcloud repeats a command whose connection broke. The token tells a repeat from a new start.
start() { worker start main "$(date +%s)-$RANDOM" "$@" && start_watcher "$@"; }
start_watcher() {
  [[ ! $evaluate ]] || only=0 worker start watch "$(date +%s)-$RANDOM" \
    evaluate --watch --model "$(workdir "$@")" --data "$evaluate"
}
logs() { worker logs; }
stop() { worker stop; }
delete() { tpus queued-resources delete "$name" --force; }

# MISSING, READY, LOST, or gcloud's word for a slice that is on its way.
slice_state() {
  if ! state=$(tpus queued-resources describe "$name" '--format=value(state.state)' 2>&1); then
    [[ $state == *NOT_FOUND* ]] || { echo "$state" >&2 && return 1; }
    state=MISSING
  fi
  state=${state##*$'\n'} # gcloud's notices come first
  [[ $state != ACTIVE ]] || state=$(tpus tpu-vm describe "$name" '--format=value(state)') || return
  case $state in
    PREEMPTED | TERMINATED | SUSPENDED) echo LOST ;;
    *) echo "$state" ;;
  esac
}

status() {
  if [[ $dry_run ]]; then tpus queued-resources describe "$name" && worker status && return; fi
  state=$(slice_state)
  echo "slice: $state"
  [[ $state != READY ]] || worker status
}

run() {
  runtime >/dev/null
  if [[ $dry_run ]]; then create && install && start "$@" && status && logs && finish "$@" && return; fi
  slice_state >/dev/null # without access, fail now; later errors may be a passing network fault
  [[ $1 != train ]] || in_bucket "$@" ||
    echo "Warning: the work folder must be on a disk that all workers share, and outlive them." >&2
  local started='' caught_up='' failures=0 silences=0 shown='' slice failed
  count_failure() { failed=$1 failures=$((failures + 1)); }
  while ((failures < 3)); do
    slice=$(slice_state) || slice=UNREACHABLE
    [[ $slice == "$shown" ]] || echo "slice: $slice" >&2
    shown=$slice
    case $slice in
      MISSING) started='' && { create || count_failure creating; } ;;
      FAILED) count_failure creating && { delete || true; } ;;
      LOST) started='' failures=0 && { delete || true; } ;;
      READY)
        if [[ ! $started ]]; then
          silences=0
          if install && start "$@"; then started=yes; else count_failure starting; fi
        elif ! workers=$(worker status 2>/dev/null); then
          ((++silences < 20)) || started='' # starting again shows the error, and counts it
        elif silences=0 && [[ $workers == *running* ]]; then
          :
        elif grep -qv 'exit 0$' <<<"$workers"; then
          started=''
          # 75 is a job that was told to stop. Another failure may be a preemption's first sign.
          [[ $workers == *'exit 75'* ]] || count_failure running
        elif [[ $evaluate && ! $caught_up ]]; then
          caught_up=yes # a watcher ends at once if it starts beside a finished run that is continued
          start_watcher "$@" || true
        else
          logs || true
          finish "$@"
          return
        fi
        ;;
    esac
    sleep "${T2T_JAX_POLL_SECONDS:-30}"
  done
  case $failed in
    creating) fail "Creating the slice has failed three times." ;;
    starting) fail "Starting has failed three times. A job may be running, so the slice stays." ;;
  esac
  logs || true
  finish "$@" || true
  fail "The job has failed three times. Its logs are above."
}

# A slice costs money while it exists, but its disks may hold the only copy of the work.
finish() {
  if in_bucket "$@"; then
    delete
  else
    echo "With no work folder in a bucket, the slice stays. Remember the delete action." >&2
  fi
}

case $1 in
  run | start)
    [[ ${2-} =~ ^(train|translate|score|evaluate)$ && ! " $* " =~ " --"(watch|hypothesis) ]] ||
      fail "$1 needs a command that all workers share, such as: train --config ..."
    [[ ! $evaluate || $2 == train ]] || fail "--evaluate goes with train."
    ;;
  create | install | status | logs | stop | delete) ;;
  *) fail "There is no action $1. See $0 --help." ;;
esac
"$@"
