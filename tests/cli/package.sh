#!/bin/bash
# Makes the .deb as package/ibrelay.deb in the build folder, and checks what it holds.
# shellcheck source=common.sh
source "${0%/*}/common.sh"

cpack --config "$build/CPackConfig.cmake" -B .
mkdir -p "$build/package"
package=$build/package/ibrelay.deb
cp ibrelay_*.deb "$package"
dpkg-deb --raw-extract "$package" root

for needed in libibverbs1 librdmacm1 libyaml-cpp libfmt libnettle 'libstdc\+\+6' ibverbs-providers; do
  expect 0 "(^|, )$needed" dpkg-deb --field "$package" Depends
done
for file in etc/ibrelay/ibrelay.yaml usr/lib/sysusers.d/ibrelay.conf usr/share/man/man1/ibrelay.1.gz \
  usr/share/bash-completion/completions/ibrelay usr/share/doc/ibrelay/copyright \
  usr/share/doc/ibrelay/examples/minimal.yaml usr/lib/systemd/system/ibrelay.service; do
  expect 0 "^-rw-r--r-- root/root .* \./$file$" dpkg-deb --contents "$package"
done
expect 0 '^/etc/ibrelay/ibrelay.yaml$' cat root/DEBIAN/conffiles
expect 0 '^ExecStart=/usr/bin/ibrelay run --supervise --config /etc/ibrelay/ibrelay.yaml$' \
  cat root/usr/lib/systemd/system/ibrelay.service
expect 0 'name: example' root/usr/bin/ibrelay check --config root/etc/ibrelay/ibrelay.yaml
root/usr/bin/ibrelay keygen job.key
expect 0 "^$PWD/root/usr/lib/ibrelay/libibrelay-preload.so$" \
  root/usr/bin/ibrelay exec --relay 127.0.0.2 --key-file job.key -- printenv LD_PRELOAD
expect_silence find root -path root/usr/local -o -name '*.hpp' -o -name '*.a'
