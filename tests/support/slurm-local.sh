#!/bin/bash
# A real, throw-away, two-node Slurm for tests. Root, Debian 12, no systemd.
#   apt-get install --no-install-recommends slurmctld slurmd slurm-client munge iproute2
# Usage: slurm-local.sh up | exec COMMAND... | down
# Everything lives in a private network namespace that has only a loopback
# interface, so run clients through `exec`. State and logs: $SLURMLOCAL_DIR.
set -euo pipefail
D=${SLURMLOCAL_DIR:-${TMPDIR:-/tmp}/slurm-local}
NS=${SLURMLOCAL_NS:-slurm-local}
export SLURM_CONF=$D/slurm.conf PATH=$D/bin:$PATH:/usr/sbin
IN=(nsenter "--net=/run/netns/$NS")

start() { local n=$1; shift; "${IN[@]}" setsid "$@" >"$D/$n.out" 2>&1 </dev/null & echo $! >"$D/pids/$n"; }
await() { local end=$((SECONDS + 40))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || { echo "timed out: $* (logs in $D)" >&2; return 1; }; sleep 0.2
  done; }
idle() { [ "$("${IN[@]}" sinfo -hN -t idle -o '%N %t' | sort -u | grep -c 'idle$')" = 2 ]; }
empty() { [ -z "$("${IN[@]}" squeue -h)" ]; }
ours() { [ "/proc/$1/ns/net" -ef "/run/netns/$NS" ]; }   # guards against a reused pid
gone() { ! ours "$1"; }

up() {
  [ ! -e "/run/netns/$NS" ] || { echo "already up" >&2; exit 1; }
  if [ -e "$D" ]; then
    [ -e "$D/.slurm-local" ] || { echo "$D is not ours" >&2; exit 1; }; rm -rf "$D"
  fi
  mkdir -p "$D"/{pids,bin,state,n1,n2}; touch "$D/.slurm-local"
  ip netns add "$NS"; trap down EXIT
  ip -n "$NS" link set lo up
  ip -n "$NS" addr add 127.0.0.2/8 dev lo   # getaddrinfo(AI_ADDRCONFIG) ignores 127.0.0.1
  for n in 0 1 2 3; do mknod "$D/gpu$n" c 1 3; done  # copies of /dev/null
  cat >"$SLURM_CONF" <<EOF
ClusterName=local
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$D/munge.sock,cred_expire=5
StateSaveLocation=$D/state
SlurmdSpoolDir=$D/%n
SlurmctldPidFile=$D/slurmctld.pid
SlurmdPidFile=$D/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
KillWait=5
MinJobAge=${SLURMLOCAL_MIN_JOB_AGE:-600}
GresTypes=gpu
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=16821 CPUs=8 RealMemory=64000 Gres=gpu:fake:2
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=16822 CPUs=8 RealMemory=64000 Gres=gpu:fake:2
PartitionName=cpu Nodes=n1 Default=YES State=UP
PartitionName=gpu Nodes=n1,n2 State=UP
PartitionName=urgent Nodes=n1 PriorityTier=2 State=UP
EOF
  echo "NodeName=n1 Name=gpu Type=fake File=$D/gpu[0-1]" >"$D/gres.conf"
  echo "NodeName=n2 Name=gpu Type=fake File=$D/gpu[2-3]" >>"$D/gres.conf"
  echo "CgroupPlugin=cgroup/v1" >"$D/cgroup.conf"
  printf '#!/bin/sh\necho "$*" >>%s\nexec /usr/bin/sbatch "$@"\n' "$D/sbatch.calls" >"$D/bin/sbatch"
  chmod +x "$D/bin/sbatch"
  mungekey -c -k "$D/munge.key"
  start munged munged -F --key-file="$D/munge.key" --socket="$D/munge.sock" \
    --pid-file="$D/munged.pid" --seed-file="$D/munge.seed"
  await munge -n -S "$D/munge.sock"
  start slurmctld slurmctld -D
  start n1 slurmd -D -N n1
  start n2 slurmd -D -N n2
  await idle
  trap - EXIT
}

down() {
  [ -e "/run/netns/$NS" ] || return 0
  if [ -e "$D/pids/slurmctld" ] && ours "$(cat "$D/pids/slurmctld")"; then
    "${IN[@]}" scancel --user=root || true; await empty || true
  fi
  for n in n1 n2 slurmctld munged; do
    [ -e "$D/pids/$n" ] || continue
    p=$(cat "$D/pids/$n")
    if ours "$p"; then kill "$p"; await gone "$p" || kill -9 "$p"; fi
    rm "$D/pids/$n"
  done
  left=$(ip netns pids "$NS"); [ -z "$left" ] || echo "still running in $NS:" $left >&2
  ip netns del "$NS"
}

case ${1:-} in
  up) up ;;
  down) down ;;
  exec) shift; exec "${IN[@]}" "$@" ;;
  *) sed -n 2,6p "$0"; exit 2 ;;
esac
