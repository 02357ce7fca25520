#!/bin/bash
# sbatch --ntasks=N [--nodes=M --cpus-per-task=C ...] troupe.sbatch CONFIG RUN_DIR [LEARNER FLAGS]
#
# The first task is the learner, and each other task an actor. docs/deploy.md has the rest.
#SBATCH --job-name=troupe
#SBATCH --cpus-per-task=1
#SBATCH --requeue
#SBATCH --open-mode=append
# Two minutes before the time limit, to this script alone.
#SBATCH --signal=B:USR1@120
set -u

if (($# < 2 || ${SLURM_NTASKS:-1} < 2)); then
    echo "error: this needs CONFIG and RUN_DIR, and --ntasks of at least 2" >&2
    exit 2
fi
config=$1 run_dir=$2
shift 2
read -ra actor_flags <<<"${TROUPE_ACTOR_FLAGS:-}"
read -ra learner_step <<<"${TROUPE_LEARNER_STEP:-}"
read -ra actor_step <<<"${TROUPE_ACTOR_STEP:---gres=none}"

# Slurm passes it on in the environment, where other users cannot see it.
export TROUPE_TOKEN=${TROUPE_TOKEN:-$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')}
port=${TROUPE_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
# A step would otherwise take all of its nodes' memory, and the next one wait for it for ever.
step=(srun --exact --mem=0 --cpus-per-task="$SLURM_CPUS_PER_TASK")
learner_pid=$(mktemp)
trap 'rm -f "$learner_pid"' EXIT

# Through srun, a signal would be turned into SIGKILL. So the learner notes its own pid. On a node
# with GPUs, it must not look for one that the job was not given.
# shellcheck disable=SC2016
"${step[@]}" --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" "${learner_step[@]}" \
    bash -c 'echo $$ >"$0" && CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES-} exec "$@"' "$learner_pid" \
    troupe-learner "$config" --run-dir="$run_dir" --listen="0.0.0.0:$port" --cores=all "$@" &
learner=$!

stop_learner() {
    [[ -s $learner_pid ]] && kill -TERM "$(<"$learner_pid")"
}
requeue=false
trap 'requeue=true; stop_learner' USR1
# Pre-emption and scancel both send this. Slurm itself requeues after the one, and not the other.
trap 'stop_learner' TERM

# The learner goes first, or the actors might take its place on this node.
while [[ ! -s $learner_pid ]] && kill -0 $learner 2>/dev/null; do sleep 0.1; done
# A killed actor is started again. One that is refused, or has no learner, exits with 1.
# shellcheck disable=SC2016
env -u SLURM_GPUS -u SLURM_GPUS_PER_NODE "${step[@]}" --ntasks=$((SLURM_NTASKS - 1)) \
    --kill-on-bad-exit=0 --no-kill --wait=0 "${actor_step[@]}" \
    bash -c 'for _ in {1..100}; do "$@"; status=$?; ((status > 128)) || break; sleep 1; done; exit $status' \
    actor troupe-actor --learner="$SLURMD_NODENAME:$port" --cores=all "${actor_flags[@]}" &
actors=$!

# With no actors left, the learner would wait out the allocation.
idle_seconds=0
while kill -0 $learner 2>/dev/null; do
    sleep 1
    kill -0 $actors 2>/dev/null || ((++idle_seconds != 60)) || {
        echo "error: every actor has ended" >&2
        stop_learner
    }
done
wait $learner
status=$?

# With a grace time, pre-emption signals only the steps, and a job that then ends is not requeued.
[[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --Format=PreemptTime) == [0-9]* ]] && requeue=true
if $requeue && ((status > 128)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
# Actors of a finished run are closing their envs. Slurm ends any others with the job.
((status != 0)) || timeout 10 tail --pid=$actors -f /dev/null
exit $status
