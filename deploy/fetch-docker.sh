#!/usr/bin/env bash
# Unpacks Debian 13's Docker into DIR, for the tests. Debian 12's is older than CDI, and installing one would start it.
# usage: deploy/fetch-docker.sh DIR
set -euo pipefail

target=$1
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
[[ -x $target/usr/sbin/dockerd ]] && exit 0
if [[ ! -e $keyring ]]; then
    echo "setup: there is no $keyring, so the tests with Docker are skipped" >&2
    exit 0
fi
echo "setup: fetching Docker from Debian 13" >&2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
cd "$scratch"
mkdir -p lists/partial
echo "deb [signed-by=$keyring] http://deb.debian.org/debian trixie main" >sources.list
apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
"${apt[@]}" download docker.io/trixie docker-cli/trixie
for package in *.deb; do dpkg-deb --extract "$package" unpacked; done
rm -rf "$target"
mkdir -p "$(dirname "$target")"
mv unpacked "$target"
