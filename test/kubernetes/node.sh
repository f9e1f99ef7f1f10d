#!/usr/bin/env bash
# One Kubernetes node, in namespaces of its own, for as long as standard input stays open.
# usage: node.sh NAME IP DIRECTORY TOOLS
# Each line of input restarts kubelet. The caller gives it a /var/lib of its own, which may be that of an earlier boot.
set -euo pipefail

if [[ $1 != --inside ]]; then
    exec unshare --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc "$0" --inside "$@"
fi
name=$2 ip=$3 directory=$4 tools=$5
hostname "$name"

# Mounted again, each hierarchy starts at this node's own cgroup.
if grep -q '^[1-9][0-9]*:.*memory' /proc/self/cgroup; then
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
        [[ -n $controllers ]] || continue
        mkdir "/sys/fs/cgroup/${controllers#name=}"
        mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
    done </proc/self/cgroup
else
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
fi
mount -t tmpfs tmpfs /var/log
# As on GKE, Debian and Ubuntu.
mount -t tmpfs -o noexec,nosuid,nodev tmpfs /run

# kubelet would set these for the whole machine.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    stand_in=$(mktemp -p /run)
    echo "${setting#*=}" >"$stand_in"
    mount --bind "$stand_in" "/proc/sys/${setting%=*}"
done
mount --make-rshared /
echo 1 >/proc/sys/net/ipv4/ip_forward

containerd --config "$directory/containerd.toml" &>"$directory/containerd.log" &
until ctr version &>/dev/null; do sleep 0.1; done
if [[ ! -d /var/lib/kubelet ]]; then
    for image in "$directory"/../*.image.tar; do ctr -n k8s.io images import "$image" >/dev/null; done
fi
echo imported

while :; do
    "$tools/bin/kubelet" --node-ip "$ip" --config "$directory/kubelet.json" \
        --kubeconfig "$directory/kubeconfig" &>>"$directory/kubelet.log" &
    read -r || exit 0
    kill $!
    wait $! || true
    echo restarting
done
