# shellcheck shell=bash
# Each script here takes the build folder, and works in a scratch folder outside the checkout.
# shellcheck source=../cli/common.sh
source "${0%/*}/../cli/common.sh"
# shellcheck source=../../scripts/lib/common.sh
source "$source_dir/scripts/lib/common.sh"
# shellcheck source=../../scripts/lib/build.sh
source "$source_dir/scripts/lib/build.sh"
# shellcheck source=../../scripts/lib/debian.sh
source "$source_dir/scripts/lib/debian.sh"
# shellcheck source=../../scripts/lib/toolchain.sh
source "$source_dir/scripts/lib/toolchain.sh"

dist=$source_dir/build/dist

# unpack_tarball CPU FOLDER
unpack_tarball() {
  mkdir -p "$2"
  tar --extract --strip-components=1 --directory "$2" --file "$dist"/ibrelay-*-linux-"$1".tar.gz
}

# The roots below have the libraries that a release needs, no others, and rdma-core's own programs.
root_packages=(libgcc-s1 "${rdma_packages[@]}" ibverbs-utils rdmacm-utils)

# make_debian_13_root CPU FOLDER
make_debian_13_root() {
  local debian
  debian=$(toolchain_part "debian-13-$1" unpack_debian 13 "$1" libc6 \
    "${root_packages[@]/librdmacm1/librdmacm1t64}")
  cp -a "$debian" "$2"
  ln -s usr/lib64 "$2/lib64"
}

# make_oldest_root CPU FOLDER: the glibc 2.28 of the compilers' sysroot, and Debian 11's rdma-core 33.
make_oldest_root() {
  local debian sysroot
  debian=$(toolchain_part "oldest-$1" unpack_debian 11 "$1" "${root_packages[@]}")
  sysroot=$(compilers)/$1-conda-linux-gnu/sysroot
  cp -a "$debian" "$2"
  mkdir "$2/lib64"
  cp -L "$sysroot"/lib64/{ld-linux-*,lib{c,dl,m,nss_files,pthread,rt}}.so.? "$2/lib64"
  ln -sr "$2/usr/lib/$1-linux-gnu"/*.so.* "$2/lib64"
}
