#!/bin/sh
# A stand-in for a cloud: machines.sh start|list|stop|signal FOLDER. Each machine is a file that holds its
# worker's pid, and it stays, as a real one would, when that worker dies.
# A test adds a fault by writing shell commands to FOLDER/before-ACTION or FOLDER/after-ACTION.
action=$1 folder=$2 machine=$2/machines/$SLOTWISE_JOB_ID
mkdir -p "$folder/machines"
echo "$action $SLOTWISE_JOB_ID" >>"$folder/calls"
[ ! -e "$folder/before-$action" ] || . "$folder/before-$action"
case $action in
start)
  script=$(cat)
  echo pending >"$machine"
  (
    while [ -e "$folder/full" ]; do sleep 0.05; done
    [ -e "$machine" ] && printf '%s\n' "$script" | setsid sh -c 'echo $$ >"$0"; exec sh' "$machine"
  ) >>"$folder/log" 2>&1 &
  ;;
list)
  for name in $(ls "$folder/machines"); do
    echo "$name $(grep -s pending "$folder/machines/$name")"
  done
  ;;
stop)
  kill "$(cat "$machine")" 2>/dev/null
  rm -f "$machine"
  ;;
signal) kill -USR1 "$(cat "$machine")" ;;
esac
[ ! -e "$folder/after-$action" ] || . "$folder/after-$action"
