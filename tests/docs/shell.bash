# Read before each shell block. The block's folder holds links to the checkout and the reader's own files. The build
# tools run in the checkout itself, where their work is done already.
set -euo pipefail

in_checkout() (cd "$CHECKOUT" && command "$@")

# The suites and benchmarks would repeat the run that this is part of.
dry_run() {
  [[ $SUITES == 1 ]] || { echo "'$*' needs the mark suites" >&2 && return 1; }
  in_checkout "$@"
}

make() {
  local word words=()
  for word; do words+=("${word/#INPUT=/INPUT=$PWD/}"); done
  case $1 in
    run | embed | install | build | dist* | setup-*) in_checkout make "VENV=$VENV" "DIST=$SERRATE_DIST" "${words[@]}" ;;
    *) dry_run make --dry-run "VENV=$VENV" "${words[@]}" ;;
  esac
}

ctest() { dry_run ctest --show-only "$@" | grep '^Total Tests: [1-9]'; }

# Configured as make does it, so that nothing is built twice.
cmake() {
  [[ $1 != --preset ]] || eval "set -- \"\$@\" ${CMAKE_ARGS:-}"
  in_checkout cmake "$@"
}

pip() { PIP_TARGET=$HOME/packages PIP_NO_DEPS=1 PIP_NO_BUILD_ISOLATION=0 in_checkout pip "$@"; }

# Go's build cache goes by the folder's name.
go() (cd -P . && command go "$@")

# Debian's packages have Maven's plugins, so none is downloaded.
mvn() {
  mkdir -p ~/.m2
  cat >~/.m2/settings.xml <<<'<settings><mirrors><mirror>
    <id>debian</id><mirrorOf>*</mirrorOf><url>file:///usr/share/maven-repo</url></mirror></mirrors></settings>'
  MAVEN_OPTS="-Duser.home=$HOME -XX:TieredStopAtLevel=1" command mvn --batch-mode "$@"
}
