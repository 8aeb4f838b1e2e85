#!/usr/bin/env bash
# Runs a command with MPIEXEC set to put ranks in two network namespaces, which talk over TCP.
# It needs root. Each namespace has a host name of its own, so MPI takes it for another computer.
set -euo pipefail

if [[ $1 == 10.231.0.* ]]; then # mpiexec calls this script in place of ssh
  host=$1
  shift
  exec ip netns exec "orthotope-${host##*.}" unshare --uts sh -c "hostname $host; $*"
fi

trap 'ip netns delete orthotope-1; ip netns delete orthotope-2' EXIT
ip netns add orthotope-1
ip netns add orthotope-2
ip link add wire netns orthotope-1 type veth peer name wire netns orthotope-2
for n in 1 2; do
  ip -n orthotope-$n address add 10.231.0.$n/24 dev wire
  ip -n orthotope-$n link set wire up
  ip -n orthotope-$n link set lo up
done

MPIEXEC="ip netns exec orthotope-1 $MPIEXEC --host 10.231.0.1:4,10.231.0.2:4 --map-by node \
  --bind-to none --mca plm_rsh_agent $(realpath "$0") --mca pml ob1 --mca btl tcp,self" "$@"

bytes=$(ip netns exec orthotope-2 cat /sys/class/net/wire/statistics/rx_bytes)
echo "$bytes bytes went to the second namespace"
((bytes > 1000000))
