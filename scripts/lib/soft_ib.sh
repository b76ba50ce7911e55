# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sets source_dir and cache_dir, and kernel.sh kernel_dir
# Builds the module in scripts/guest/soft_ib for the guests' kernel, into the cache.

soft_ib_sources=$source_dir/scripts/guest/soft_ib

apt_offers() { apt-cache show "$1" >/dev/null 2>&1; }

unpack_kernel_headers() (
  local package=linux-headers-$1 needed file
  command -v apt-cache >/dev/null || die "InfiniBand needs $package, and apt to download it"
  apt_offers "$package" || use_lists_of 12
  apt_offers "$package" ||
    die "apt does not offer $package; delete $kernel_dir to get a newer kernel"
  mapfile -t needed < <(apt-cache depends "$package" |
    awk '$1 == "Depends:" && $2 ~ /^linux-(headers|kbuild)-/ {print $2}')
  say "downloading $package, to build the emulated InfiniBand adapters"
  download_packages "$package" "${needed[@]}"
  for file in *.deb; do dpkg-deb --extract "$file" .; done
  rm -rf apt ./*.deb
  # The package's own Makefile names the place where it would have been installed.
  # shellcheck disable=SC2016 # make expands it
  echo 'include $(dir $(lastword $(MAKEFILE_LIST)))'"../${package%-amd64}-common/Makefile" \
    >"usr/src/$package/Makefile"
  # If this file exists, the build adds type information to a module, for which it needs pahole.
  rm -f "usr/src/$package/vmlinux"
)

# The sources are compiled as one file, because reading the kernel's headers takes most of the time.
build_soft_ib() {
  local headers=$1
  mkdir build
  cp "$soft_ib_sources"/*.[ch] build
  (cd build && printf '#include "%s"\n' *.c) >soft_ib.c
  printf '%s\n' 'obj-m := soft_ib.o' 'ccflags-y := -Wno-declaration-after-statement' >build/Kbuild
  mv soft_ib.c build
  # The headers name the version of gcc that built the kernel, which may not be this machine's.
  make -s -C "$headers" M="$PWD/build" CC=gcc modules >log 2>&1 ||
    { cat log >&2 && die "cannot build the emulated InfiniBand adapters"; }
  strip --strip-debug -o soft_ib.ko build/soft_ib.ko
  rm -r build
}

# prepare_soft_ib: sets soft_ib_module. It needs prepare_kernel to have run.
prepare_soft_ib() {
  local entry=${kernel_dir#"$cache_dir"/} version sum program
  for program in make gcc; do
    command -v $program >/dev/null || die "$program is missing; run scripts/install-packages lab"
  done
  version=$(ls "$kernel_dir/lib/modules")
  cached "$entry/headers" unpack_kernel_headers "$version"
  sum=$(cat "$soft_ib_sources"/*.[ch] "${BASH_SOURCE[0]}" | cksum | cut -d' ' -f1)
  cached "$entry/soft_ib-$sum" build_soft_ib "$kernel_dir/headers/usr/src/linux-headers-$version"
  # shellcheck disable=SC2034 # the caller reads it
  soft_ib_module=$kernel_dir/soft_ib-$sum/soft_ib.ko
}
