#!/bin/bash
# Makes what the lab's suite `release` runs, in the folder release-lab of the build folder: two root
# file systems that hold the tarball, and the packages again under a lower version.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
out=$build/release-lab
rm -rf "$out"
mkdir "$out"

make_oldest_root x86_64 "$out/oldest"
make_debian_13_root x86_64 "$out/debian-13"
for image in oldest debian-13; do
  unpack_tarball x86_64 "$out/$image/usr/local"
  mkdir -p "$out/$image"/{dev,out,proc,run,sys,tmp}
done

fakeroot cpack --config "$source_dir/build/release-x86_64/CPackConfig.cmake" -G 'DEB;RPM' \
  -D CPACK_PACKAGE_VERSION=0.0.1 -B .
mv ibrelay_0.0.1_*.deb "$out/earlier.deb"
mv ibrelay-0.0.1-*.rpm "$out/earlier.rpm"
