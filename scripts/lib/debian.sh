# shellcheck shell=bash
# The supported Debian releases, and where this machine gets its packages.

# Only the libraries of Debian 11 are used, as the oldest that a release is tested with.
declare -A debian_codenames=([11]=bullseye [12]=bookworm [13]=trixie)

# Prints the supported release that this machine does not run.
other_debian_release() {
  if grep -qsx "VERSION_CODENAME=${debian_codenames[13]}" /etc/os-release; then
    echo 12
  else
    echo 13
  fi
}

# archive_of LABEL: prints the address from which apt gets the archive with that label, Debian or
# Debian-Security, or nothing.
archive_of() {
  local address
  command -v apt-get >/dev/null || return 0
  # shellcheck disable=SC2016 # apt expands it
  address=$(apt-get indextargets --format '$(REPO_URI)' 'Identifier: Packages' "Label: $1" | sed -n 1p)
  # Cloud images name a file that lists mirrors.
  if [[ $address == mirror+file:* ]]; then
    address=${address#mirror+file:}
    address=$(awk '/^[a-z]/ {print $1; exit}' "${address%/}")
  fi
  echo "$address"
}

debian_mirror() {
  local address=${IBRELAY_DEBIAN_MIRROR:-$(archive_of Debian)}
  [[ $address ]] || die "apt knows no Debian mirror; run 'apt-get update' as root," \
    "or set IBRELAY_DEBIAN_MIRROR to a mirror's address"
  echo "$address"
}

# debian_sources RELEASE: prints a sources.list for that release, with this machine's mirrors.
debian_sources() {
  local codename=${debian_codenames[$1]} mirror security
  local signed='[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]'
  mirror=$(debian_mirror) || exit
  security=$(archive_of Debian-Security)
  echo "deb $signed $mirror $codename main"
  [[ -z $security ]] || echo "deb $signed $security $codename-security main"
}

# use_lists_of RELEASE [ARCHITECTURE|source]: points apt at that Debian release, with private lists
# in ./apt.
use_lists_of() {
  mkdir -p apt/{lists/partial,sources.list.d}
  debian_sources "$1" >apt/sources.list
  local architecture=${2:-amd64}
  [[ $architecture != source ]] || sed -i 's/^deb /deb-src /' apt/sources.list
  printf '%s\n' "Dir::Etc::SourceList \"$PWD/apt/sources.list\";" \
    "Dir::Etc::SourceParts \"$PWD/apt/sources.list.d\";" "Dir::State::Lists \"$PWD/apt/lists\";" \
    'Dir::State::Status "/dev/null";' "Dir::Cache \"$PWD/apt\";" \
    "APT::Architecture \"$architecture\";" "APT::Architectures \"$architecture\";" >apt/apt.conf
  export APT_CONFIG=$PWD/apt/apt.conf
  apt-get update -qq -o APT::Sandbox::User="$(id -un)" >&2
}
