# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sets source_dir and cache_dir
# Fetches what cmake/ReleaseToolchain.cmake needs, into the cache. It needs build.sh and debian.sh.

# Without this, a command substitution would go on after a failure, and keep half an entry.
shopt -s inherit_errexit

# shellcheck disable=SC2034 # scripts/release uses it
release_cpus=(x86_64 aarch64)
declare -A debian_architectures=([x86_64]=amd64 [aarch64]=arm64)

compiler_packages=(gxx_impl_linux-{64,aarch64}'=14.3' sysroot_linux-{64,aarch64}'=2.28')
rdma_packages=(libibverbs1 librdmacm1 ibverbs-providers libnl-3-200 libnl-route-3-200)
# Debian's builds of these suit any glibc: they are headers, Nettle's archive, and rdma-core.
binary_packages=("${rdma_packages[@]}" libibverbs-dev librdmacm-dev libnl-3-dev libnl-route-3-dev
  nettle-dev libcli11-dev nlohmann-json3-dev)
# Debian's builds of these need its own glibc, so they are built again, with these options.
declare -A source_packages=(
  [fmtlib]='-DFMT_TEST=OFF -DFMT_DOC=OFF'
  [yaml-cpp]='-DYAML_CPP_BUILD_TESTS=OFF -DYAML_CPP_BUILD_TOOLS=OFF -DYAML_CPP_BUILD_CONTRIB=OFF'
  [catch2]='-DCATCH_BUILD_STATIC_LIBRARY=ON -DBUILD_TESTING=OFF -DCMAKE_BUILD_TYPE=Unoptimised')

# toolchain_part NAME COMMAND...: prints the folder that the command has made, now or earlier.
toolchain_part() {
  local entry recipe
  recipe="${compiler_packages[*]} ${source_packages[*]} ${*:2} $(declare -f "$2")"
  entry=release/$1-$(cksum <<<"$recipe" | cut -d' ' -f1)
  cached "$entry" "${@:2}" >&2
  echo "$cache_dir/$entry"
}

fetch_compilers() {
  command -v micromamba >/dev/null ||
    die "the compilers come from conda-forge; install micromamba, and run this again"
  say "downloading ${compiler_packages[*]}"
  micromamba create --quiet --yes --prefix "$PWD/prefix" --override-channels \
    --channel conda-forge "${compiler_packages[@]}"
}

compilers() { toolchain_part compilers fetch_compilers | sed 's,$,/prefix,'; }

# unpack_debian RELEASE CPU PACKAGE...
unpack_debian() (
  local file
  say "downloading Debian $1's packages for $2: ${*:3}"
  use_lists_of "$1" "${debian_architectures[$2]}"
  download_packages "${@:3}"
  for file in *.deb; do dpkg-deb --extract "$file" .; done
  rm -r apt ./*.deb
  merge_usr
  ln -s usr/lib lib
)

# configure_for CPU LIBRARIES CMAKE_ARGUMENT...
configure_for() {
  local compilers runtime
  compilers=$(compilers)
  runtime=$(toolchain_part "debian-12-$1" unpack_debian 12 "$1" libc6 libgcc-s1 "${rdma_packages[@]}")
  cmake --fresh -G Ninja --log-level=WARNING -Wno-dev --no-warn-unused-cli \
    --toolchain "$source_dir/cmake/ReleaseToolchain.cmake" -DIBRELAY_CPU="$1" \
    -DIBRELAY_COMPILERS="$compilers" -DIBRELAY_LIBRARIES="$2" -DIBRELAY_RUNTIME="$runtime" "${@:3}"
}

fetch_sources() {
  use_lists_of 12 source
  apt-get source -qq -o APT::Sandbox::User="$(id -un)" "$@"
  rm -r apt
}

# make_libraries CPU PACKAGE...
make_libraries() {
  local cpu=$1 sources name options
  sources=$(toolchain_part sources fetch_sources "${!source_packages[@]}")
  unpack_debian 12 "$@"
  rm "usr/lib/$cpu-linux-gnu/libnettle.so"
  for name in "${!source_packages[@]}"; do
    say "building $name for $cpu"
    read -ra options <<<"${source_packages[$name]}"
    configure_for "$cpu" "$PWD" -S "$sources/$name"-*/ -B build -DCMAKE_BUILD_TYPE=Release \
      -DCMAKE_CXX_FLAGS_RELEASE='-O2 -DNDEBUG' -DCMAKE_POSITION_INDEPENDENT_CODE=ON \
      -DCMAKE_INSTALL_PREFIX=/usr -DCMAKE_INSTALL_LIBDIR=lib "${options[@]}"
    build build
    DESTDIR=$PWD cmake --install build >/dev/null
    install -D -m 644 -t "usr/share/doc/$name" "$sources/$name"-*/debian/copyright
    rm -r build
  done
}

# configure_release CPU FOLDER [CMAKE_OPTION]...
configure_release() {
  local libraries
  libraries=$(toolchain_part "libraries-$1" make_libraries "$1" "${binary_packages[@]}")
  configure_for "$1" "$libraries" -S "$source_dir" -B "${@:2}"
}
