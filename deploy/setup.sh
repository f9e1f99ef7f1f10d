#!/usr/bin/env bash
# Installs what a job needs on Debian or Ubuntu, skipping what is there, and builds.
# usage: deploy/setup.sh [demo|test|long|lint|bench|hardware|kubernetes]...
set -euo pipefail
cd "$(dirname "$0")/.."

tools_dir=${VERBWAY_TOOLS_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/verbway}
packages=(build-essential cmake ninja-build libibverbs-dev librdmacm-dev openssl)
programs=(iproute2 perftest ibverbs-utils rdmacm-utils)
test_build=(clang libclang-rt-dev doctest-dev libssl-dev libopenmpi-dev libgloo-dev pkg-config)
conda_environments=()
build_flags=()
kubernetes=(kubernetes-{server,node,client}=1.34.3 etcd=3.4.16 kubernetes-helm=4.2.0 cni-plugins=1.3.0)
node_22='node-22 nodejs=22.22.3'
node_24='node-24 nodejs=24.16.0'

for job in "$@"; do
    case $job in
    demo) packages+=("${programs[@]}") ;;
    test)
        packages+=(infiniband-diags etcd-server nftables podman runc runsc busybox-static)
        packages+=(containernetworking-plugins iptables musl-tools git ccache systemd)
        packages+=(openssh-server openssh-client libcap2-bin valgrind tshark)
        packages+=(python3-pyverbs rdma-core iperf3 libfabric-bin ucx-utils openmpi-bin)
        conda_environments+=('fabrics ucx=1.22.0 libfabric=2.6.0')
        conda_environments+=('openmpi openmpi=5.0.11 ucx=1.22.0' 'mpich mpich=5.0.2 ucx=1.22.0' 'osu --no-deps mvapich=4.1')
        build_flags+=(--sanitized)
        ;;
    long)
        packages+=(containerd slirp4netns uidmap)
        [[ $(uname -m) != x86_64 ]] || packages+=(g++-aarch64-linux-gnu qemu-user)
        conda_environments+=("$node_22" "$node_24")
        ;;
    lint) packages+=(clang-format clang-tidy) ;;
    bench)
        packages+=(iperf3 sockperf ucx-utils openmpi-bin openssh-server openssh-client etcd-server runc runsc busybox-static)
        conda_environments+=("kubernetes ${kubernetes[*]}")
        ;;
    hardware) packages+=(qemu-system-x86 busybox-static cpio kmod xz-utils etcd-server runc podman ibverbs-providers) ;;
    kubernetes)
        packages+=(containerd runc busybox-static)
        packages+=(podman debootstrap debian-archive-keyring)
        conda_environments+=("kubernetes ${kubernetes[*]}" "$node_24")
        ;;
    *)
        echo "setup: unknown job '$job'" >&2
        exit 2
        ;;
    esac
    if [[ $job != demo ]]; then
        packages+=("${programs[@]}" "${test_build[@]}")
        build_flags+=(--tests)
    fi
done

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

install_packages() {
    local missing=() package
    for package in $(printf '%s\n' "${packages[@]}" | sort -u); do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "setup: installing ${missing[*]}" >&2
    as_root apt-get update -qq
    local available=()
    for package in "${missing[@]}"; do
        if apt-cache show "$package" 2>/dev/null | grep '^Package:' >/dev/null; then
            available+=("$package")
        else
            echo "setup: this distribution has no package $package; what needs it is skipped" >&2
        fi
    done
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${available[@]}" >/dev/null
    # The tests start servers of their own, and nobody asked for a way into this machine.
    if [[ " ${available[*]} " == *" openssh-server "* && -d /run/systemd/system ]]; then
        as_root systemctl disable --now --quiet ssh.socket ssh.service
    fi
}

# Each entry is a folder name under tools_dir, then the conda-forge packages that go there.
install_conda_environment() {
    local name wanted
    read -r name wanted <<<"$1"
    [[ $(cat "$tools_dir/$name/.packages" 2>/dev/null) == "$wanted" ]] && return 0
    if ! command -v micromamba >/dev/null; then
        echo "setup: micromamba is not installed, so tests that need these from conda-forge are skipped: $wanted" >&2
        return 0
    fi
    echo "setup: installing $wanted from conda-forge" >&2
    rm -rf "${tools_dir:?}/$name"
    # shellcheck disable=SC2086
    micromamba create -q -y -p "$tools_dir/$name" -c conda-forge $wanted >&2
    echo "$wanted" >"$tools_dir/$name/.packages"
}

if command -v dpkg-query >/dev/null; then
    install_packages
else
    echo "setup: not Debian or Ubuntu; install the equivalents of: ${packages[*]}" >&2
fi
for environment in "${conda_environments[@]}"; do install_conda_environment "$environment"; done
[[ " $* " != *" long "* ]] || deploy/fetch-docker.sh "$tools_dir/docker"
[[ -L node_modules || node_modules/.package-lock.json -nt package-lock.json ]] ||
    npm ci --ignore-scripts --no-audit --no-fund >&2
node native/build.js "${build_flags[@]}"
