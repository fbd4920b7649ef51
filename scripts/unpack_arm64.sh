#!/usr/bin/env bash
# Unpacks Debian's arm64 packages into a new folder: unpack_arm64.sh FOLDER PACKAGE...
#
# apt gets package lists of its own, so this needs no root. Multiarch could upgrade the host's C library.
set -euo pipefail

folder=${1:?usage: unpack_arm64.sh FOLDER PACKAGE...}
shift
mkdir -p "$(dirname "$folder")"
scratch=$(mktemp --directory "$(realpath "$folder").XXXXXX")
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/lists/partial" "$scratch/cache"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
  -o Dir::State::Lists="$scratch/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$scratch/cache")

echo "setup: unpacking the arm64 packages $*"
# One unreachable source fails the update, though the others may have all that is needed.
"${apt[@]}" update || echo "setup: apt-get update failed; trying with the package lists that came" >&2
(cd "$scratch" && "${apt[@]}" download "$@")
for package in "$scratch"/*.deb; do dpkg-deb --extract "$package" "$scratch/root"; done
mv --no-target-directory "$scratch/root" "$folder"
