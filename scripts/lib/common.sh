# shellcheck shell=bash
# What every script on the host needs.

source_dir=$(realpath "${BASH_SOURCE[0]%/*}/../..")
cache_dir=${IBRELAY_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ibrelay}
PATH=$PATH:/usr/sbin:/sbin

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
  say "$@"
  exit 1
}

usage_error() {
  say "$*; see --help"
  exit 2
}

# Prints the comment that opens the running script.
print_help() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

# cached NAME COMMAND...: makes $cache_dir/NAME, unless it exists, by running COMMAND in an empty
# folder. Concurrent callers wait for the first, and a failure leaves no entry.
cached() {
  local entry=$cache_dir/$1
  shift
  [[ ! -d $entry ]] || return 0
  mkdir -p "${entry%/*}"
  (
    flock 9
    [[ ! -d $entry ]] || exit 0
    rm -rf "$entry.partial"
    mkdir "$entry.partial"
    cd "$entry.partial" || exit
    "$@"
    mv "$entry.partial" "$entry"
  ) 9>"$entry.lock"
}

# download_packages NAME...: fetches .deb files into the current folder, without root.
download_packages() {
  command -v apt-get >/dev/null || die "cannot download $* without apt-get"
  apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@" >&2 ||
    die "cannot download $*; run 'apt-get update' as root and try again"
}

# Moves ./bin, ./lib and ./sbin into ./usr, so that the tree can be laid over a system where they
# are links.
merge_usr() {
  local folder
  for folder in bin lib sbin; do
    [[ -d $folder ]] || continue
    mkdir -p usr
    cp -al "$folder" usr/
    rm -r "$folder"
  done
}

# Lets a command run from anywhere name the checkout.
export IBRELAY_SOURCE_DIR=$source_dir

# Prints the options of scripts/lab that a suite or demo asks for in its "# lab:" lines.
lab_options_of() { sed -n 's/^# lab: //p' "$1" | xargs; }
