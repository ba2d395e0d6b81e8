#!/bin/sh
# Usage: gridengine.sh start [QSUB_OPTION]... | list | stop
# The lines for PBS and LSF are a starting point, and have NOT BEEN RUN.
set -eu
action=$1
shift

case $action in
start)
  # Sites name the parallel environment and the memory resource differently. -notify warns the worker
  # before it is killed. Its output goes to a file in your home folder.
  qsub -N "$SLOTWISE_JOB_ID" -S /bin/sh -j y -r n -notify -pe smp "$SLOTWISE_CPUS" \
    ${SLOTWISE_MEMORY_MB:+-l mem_free=${SLOTWISE_MEMORY_MB}M} "$@"
  # PBS, not run: qsub -N "$SLOTWISE_JOB_ID" -S /bin/sh -j oe -r n -l "select=1:ncpus=$SLOTWISE_CPUS:mem=${SLOTWISE_MEMORY_MB}mb" "$@"
  # LSF, not run: bsub -J "$SLOTWISE_JOB_ID" -rn -n "$SLOTWISE_CPUS" -R "span[hosts=1]" -M "${SLOTWISE_MEMORY_MB}MB" "$@"
  ;;
list)
  # Not a pipe, which would hide a failure. Plain qstat cuts names short. A job in an error state is
  # not called pending, so it is stopped after `connect_timeout`.
  jobs=$(qstat -xml)
  echo "$jobs" | awk -F '[<>]' -v prefix="$SLOTWISE_JOB_PREFIX" '
    $2 == "JB_name" { name = $3 }
    $2 == "state" && index(name, prefix) == 1 { print name, ($3 ~ /d/ ? "stopping" : $3 ~ /^h?qw/ ? "pending" : "running") }'
  # PBS, not run: jobs=$(qstat -f -w); echo "$jobs" | awk -v prefix="$SLOTWISE_JOB_PREFIX" '$1 == "Job_Name" { name = $3 }
  #   $1 == "job_state" && index(name, prefix) == 1 { print name, ($3 == "E" ? "stopping" : $3 ~ /[QHW]/ ? "pending" : "running") }'
  # LSF, not run: jobs=$(bjobs -noheader -o "job_name stat"); echo "$jobs" | awk -v prefix="$SLOTWISE_JOB_PREFIX" '
  #   index($1, prefix) == 1 { print $1, ($2 == "PEND" ? "pending" : "running") }'
  ;;
stop)
  qdel "$SLOTWISE_JOB_ID"
  # PBS, not run: qselect -N "$SLOTWISE_JOB_ID" | xargs -r qdel
  # LSF, not run: bkill -J "$SLOTWISE_JOB_ID"
  ;;
esac
