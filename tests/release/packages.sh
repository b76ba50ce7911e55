#!/bin/bash
# What the three packages for the CPU in the second argument hold, and what they ask of a system.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
cpu=$2 architecture=${debian_architectures[$2]}
tarball=$(echo "$dist"/ibrelay-*-linux-"$cpu".tar.gz)
deb=$(echo "$dist"/ibrelay_*_"$architecture".deb)
rpm=$(echo "$dist"/ibrelay-*."$cpu".rpm)

for package in "$tarball" "$deb" "$rpm"; do
  expect 0 "^${package##*/}: OK$" env -C "$dist" sha256sum --check SHA256SUMS
done

unpack_tarball "$cpu" tar
dpkg-deb --extract "$deb" deb
mkdir rpm
rpm2cpio "$rpm" | cpio --extract --make-directories --quiet --directory rpm
expect_silence diff --recursive deb rpm
expect_silence diff --recursive --exclude ibrelay.service --exclude ibrelay.yaml tar deb/usr
expect 0 'LGPL-3' cat tar/share/doc/ibrelay/licences/nettle

# Unpacking the tarball, as root and over an older one, gives away no file and overwrites no setting.
expect 0 '^0/0$' xargs < <(tar --list --verbose --numeric-owner --file "$tarball" |
  cut -d' ' -f2 | sort -u)
expect 0 '^bin lib share$' xargs < <(ls tar)
expect_silence cmp tar/share/ibrelay/ibrelay.yaml deb/etc/ibrelay/ibrelay.yaml
expect 0 '^ExecStart=/usr/local/bin/ibrelay .* /usr/local/etc/ibrelay/ibrelay.yaml$' \
  cat tar/lib/systemd/system/ibrelay.service

for release in "${!debian_codenames[@]}"; do
  (
    use_lists_of "$release" "$architecture"
    expect 0 "^Inst ibrelay .*\[$architecture\]" apt-get install --simulate "$deb"
    rm -r apt
  )
done

query=(rpm --dbpath "$scratch/database" --query --package "$rpm")
expect 0 "^$cpu 8 gzip$" "${query[@]}" --queryformat '%{ARCH} %{FILEDIGESTALGO} %{PAYLOADCOMPRESSOR}'
expect 0 '^cn /etc/ibrelay/ibrelay.yaml$' "${query[@]}" --queryformat '[%{FILEFLAGS:fflags} %{FILENAMES}\n]'
expect 0 '^libibverbs.so.1\(IBVERBS_1.11\)\(64bit\)$' "${query[@]}" --requires
expect 0 '^/usr/bin/systemd-sysusers$' "${query[@]}" --requires
# It offers nothing in libibverbs's place, and claims no folder of another package.
expect 1 '^0$' grep -vc '^\(config(\)\?ibrelay' < <("${query[@]}" --provides)
expect 1 '^0$' grep -vc ibrelay < <("${query[@]}" --list)
