#!/bin/sh
# Usage: ssh.sh start|list|stop|signal HOSTS_FILE. SSH_OPTIONS may hold more options for ssh.
set -eu
action=$1 hosts=$(shuf "$2")

# This part runs on a host, and holds no single quote. Status 75 means "try another host".
# A worker holds the lock `busy` for as long as it lives, so a crash or a reboot frees its host.
remote='
set -eu
action=$1 folder=$HOME/.slotwise-ssh/$2 wanted=${3-} job=
mkdir -p "$folder"
exec 8>"$folder/turn" 9>"$folder/busy"
flock 8
flock -n 9 || read -r job pid <"$folder/job"
case $action in
list)
  echo "$job" ;;
start)
  [ -z "$job" ] || exit 75
  script=$(cat)
  printf "%s\n" "$script" 8>&- 9>&- | setsid sh >"$folder/log" 2>&1 8>&- &
  echo "$wanted $!" >"$folder/job"
  exec 8>&- 9>&-
  # A worker that ends within a second has failed, and its log says why.
  if flock -w 1 "$folder/busy" true; then tail "$folder/log"; exit 1; fi ;;
signal)
  [ "$job" = "$wanted" ] || exit 75
  kill -USR1 "$pid" ;;
stop)
  [ "$job" = "$wanted" ] || exit 75
  exec 8>&-
  kill -TERM "-$pid" || true
  flock -w 20 9 || kill -KILL "-$pid" ;;
esac
'
on() {
  ssh -o BatchMode=yes -o ConnectTimeout=10 ${SSH_OPTIONS-} "$1" "sh -c '$remote' sh $action $1 ${SLOTWISE_JOB_ID-}"
}

if [ "$action" = list ]; then
  # A host that does not answer may have a worker, so the whole listing fails.
  for host in $hosts; do on "$host" & asked="${asked-} $!"; done
  for each in ${asked-}; do wait "$each"; done
  exit
fi

script=$(cat)
for host in $hosts; do
  printf '%s\n' "$script" | on "$host" && exit || status=$?
  [ "$status" = 75 ] || exit "$status"
done
[ "$action" != start ] || { echo "Every host has a worker."; exit 75; }
