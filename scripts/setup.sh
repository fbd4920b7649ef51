#!/usr/bin/env bash
# Installs what is missing of one group of requirements: setup.sh VENV GROUP.
#
# requirements/GROUP.apt lists Debian packages. A second word names a command that stands in for the package.
# requirements/GROUP.txt is a pip requirements file for the virtual environment VENV.
# With SKIP_SETUP=1 it does nothing, for machines whose packages come from elsewhere.
set -euo pipefail

[[ ${SKIP_SETUP:-0} == 0 ]] || exit 0
venv=${1:?usage: setup.sh VENV GROUP}
group=${2:?usage: setup.sh VENV GROUP}
requirements=$(dirname "$0")/../requirements
apt_list=$requirements/$group.apt
pip_list=$requirements/$group.txt

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

missing_packages() {
  local installed="" package command
  if command -v dpkg-query >/dev/null; then
    installed=$(dpkg-query --show --showformat '${db:Status-Status} ${Package} ')
  fi
  while read -r package command || [[ $package ]]; do
    [[ $package && $package != \#* && " $installed" != *" installed $package "* ]] || continue
    [[ $command && $command != \#* ]] && command -v "$command" >/dev/null && continue
    printf '%s ' "$package"
  done <"$apt_list"
}

install_system_packages() {
  local missing
  read -ra missing <<<"$(missing_packages)"
  ((${#missing[@]} > 0)) || return 0
  if ! command -v apt-get >/dev/null; then
    echo "setup: there is no apt here. If the build fails, install your system's equivalents of: ${missing[*]}" >&2
    return
  fi
  if (($(id -u) != 0)); then
    fail "setup: packages are missing, and only root can install them. Run this, then try again:" \
      "  sudo apt-get update && sudo apt-get install ${missing[*]}" \
      "If you have them from elsewhere, pass SKIP_SETUP=1 to make."
  fi
  echo "setup: installing ${missing[*]}"
  # One unreachable source fails the update, though the others may have all that is needed.
  apt-get update -qq || echo "setup: apt-get update failed; trying with the package lists at hand" >&2
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=300 \
    "${missing[@]}" >/dev/null || fail "setup: apt-get could not install: ${missing[*]}"
}

install_python_packages() {
  local installed_list=$venv/serrate-$group.txt
  cmp -s "$pip_list" "$installed_list" && return
  if [[ ! -x $venv/bin/pip ]]; then
    echo "setup: making the virtual environment $venv"
    python3 -m venv "$venv"
  fi
  echo "setup: installing the Python packages of requirements/$group.txt"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --requirement "$pip_list"
  cp "$pip_list" "$installed_list"
}

[[ -f $apt_list || -f $pip_list ]] || fail "setup: requirements/ has neither $group.apt nor $group.txt"
[[ ! -f $apt_list ]] || install_system_packages
[[ ! -f $pip_list ]] || install_python_packages
