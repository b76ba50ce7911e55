# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sets source_dir and cache_dir
# The guests' kernel: a Debian package, unpacked into the cache.

# Below the package's kernel/ folder. The rest would take minutes to decompress.
kept_modules=(
  arch block crypto lib
  'drivers/'{block,infiniband/core,infiniband/sw,md,nvme,virtio}
  'drivers/infiniband/ulp/'{ipoib,iser,isert}
  'drivers/scsi/'{libiscsi,scsi_common,scsi_mod,scsi_transport_iscsi,sd_mod}'.ko*'
  'drivers/target/'{iscsi,'target_core_'{file,iblock,mod,pscsi}'.ko*'}
  'drivers/net/'{dummy,macvlan,net_failover,veth,virtio_net}'.ko*'
  'fs/'{9p,configfs,ext4,fscache,jbd2,lockd,'mbcache.ko*',netfs,'nfs*',overlayfs}
  'net/'{802,8021q,9p,bridge,core,dns_resolver,ipv4,ipv6,llc,sched,sunrpc,tls}
)

# kernel_package SERIES: prints the newest package of that series that apt offers, or nothing.
kernel_package() {
  { apt-cache depends "linux-image-$1-amd64" linux-image-amd64 2>/dev/null || true; } |
    awk -v prefix="linux-image-$1." 'index($2, prefix) == 1 && !found++ {print $2}'
}

download_kernel() (
  local series=$1 package
  command -v apt-cache >/dev/null ||
    die "without apt, download a Debian linux-image .deb and set IBRELAY_LAB_KERNEL to its path"
  # Debian 12 has both series that the lab uses, and Debian 13 has only 6.12.
  [[ $(kernel_package "$series") ]] || use_lists_of 12
  package=$(kernel_package "$series")
  [[ $package ]] ||
    die "apt offers no Linux $series; enable Debian's security updates, or choose another --kernel"
  say "downloading $package for the guests; this machine's own kernel stays as it is"
  download_packages "$package"
  rm -rf apt
)

unpack_kernel() {
  local package=$1 modules pattern
  if [[ $package != *.deb ]]; then
    download_kernel "$package"
    package=$(echo linux-image-*.deb)
  fi
  mkdir package
  ar p "$package" data.tar.xz | xz -d -T0 | tar -x -C package
  (cd package && merge_usr)
  mv package/boot/vmlinuz-* vmlinuz
  modules=$(echo package/usr/lib/modules/*)
  local kept=$PWD/lib/modules/${modules##*/}
  mkdir -p "$kept/kernel"
  mv "$modules"/modules.* "$kept"
  for pattern in "${kept_modules[@]}"; do
    (cd "$modules" && { compgen -G "kernel/$pattern" || true; } |
      xargs -r cp -al --parents -t "$kept")
  done
  rm -rf package linux-image-*.deb
  # Decompressing is far slower in an emulated guest than here.
  find lib -name '*.ko.xz' -print0 | xargs -0 -r -n 64 -P "$(nproc)" unxz
  depmod -b . "${modules##*/}"
}

make_initrd() {
  local kernel_dir=$1 module number=10 version
  version=$(ls "$kernel_dir/lib/modules")
  mkdir -p root/{bin,modules}
  cp "$(command -v busybox)" root/bin/
  cp "$source_dir/scripts/guest/initrd-init" root/init
  modprobe -C /dev/null -d "$kernel_dir" -S "$version" --show-depends \
    -a virtio_pci 9pnet_virtio 9p overlay | grep -o '/kernel/[^ ]*\.ko' | awk '!seen[$0]++' |
    while read -r module; do
      cp "$kernel_dir/lib/modules/$version$module" "root/modules/$((number++))-${module##*/}"
    done
  (cd root && find . | cpio -o -H newc --quiet) >initrd
  rm -r root
}

# /dev/kvm can exist, even open, and still not run a guest. A kernel that gets as far as missing
# its root file system proves that it does.
probe_kvm() {
  local kernel_dir=$1 output verdict
  exec {output}< <(exec timeout 10 qemu-system-x86_64 -accel kvm -cpu host -m 256M -nodefaults \
    -display none -no-reboot -serial stdio -kernel "$kernel_dir/vmlinuz" \
    -append 'console=ttyS0 quiet panic=-1' </dev/null 2>&1)
  verdict=$(grep -a -m1 -oE 'Unable to mount root|KVM internal error' <&"$output" || true)
  kill $! 2>/dev/null || true
  [[ $verdict != Unable* ]] || touch works
}

# prepare_kernel SERIES|FILE.deb: sets kernel_dir, initrd and use_kvm.
# shellcheck disable=SC2034 # the caller reads them
prepare_kernel() {
  local kernel=$1 entry
  [[ $kernel != *.deb ]] || kernel=$(realpath -e "$kernel")
  entry=kernels/${kernel##*/}-$(cksum <<<"${kept_modules[*]}" | cut -d' ' -f1)
  cached "$entry" unpack_kernel "$kernel"
  kernel_dir=$cache_dir/$entry

  entry+=/initrd-$(cksum <"$source_dir/scripts/guest/initrd-init" | cut -d' ' -f1)
  cached "$entry" make_initrd "$kernel_dir"
  initrd=$cache_dir/$entry/initrd

  use_kvm=false
  if [[ -r /dev/kvm && -w /dev/kvm ]]; then
    entry=kvm/$(</proc/sys/kernel/random/boot_id)
    cached "$entry" probe_kvm "$kernel_dir"
    [[ ! -e $cache_dir/$entry/works ]] || use_kvm=true
  fi
}
