# shellcheck shell=bash
# lab: --three --management --package bubblewrap
# also: connectx
# fixtures: conda_forge
# Programs in a container whose image has glibc and conda-forge's packages, and nothing of ibrelay.
# shellcheck source=../lib/site.sh
source "$SOURCE_DIR/tests/lab/lib/site.sh"
# shellcheck source=../lib/conda_forge.sh
source "$SOURCE_DIR/tests/lab/lib/conda_forge.sh"

image=/tmp/image
library=$BUILD_DIR/libibrelay-preload.so

make_image() {
  mkdir -p $image
  cp --parents --dereference /lib64/ld-linux-x86-64.so.2 \
    /lib/x86_64-linux-gnu/lib{c.so.6,m.so.6,dl.so.2,pthread.so.0,rt.so.1,util.so.1} $image
  cp --parents /etc/hosts $image
}

suite_setup() {
  local host
  set_up_site
  expect_lacks nettle ls "$conda_forge/lib"
  for host in $hosts; do on "$host" make_image; done
}

# The container gets the library and the key at the paths that they have on the host.
container=(bwrap --bind "$image" / --ro-bind "$conda_forge" "$conda_forge"
  --proc /proc --ro-bind /sys /sys --dev /dev --dev-bind /dev/infiniband /dev/infiniband
  --ro-bind "$library" "$library" --ro-bind "$tunnel_key" "$tunnel_key" --chdir /)

long_case_verbs_and_rdma_cm() {
  start_site_relay
  cross_by_name 18515 "${container[@]}" "$conda_forge/bin/ibv_rc_pingpong" -g "$gid_index" -n 20 -c -e
  expect_log client '^20 iters'
  cross_with_rsockets_and_synchronous_ids "${container[@]}" --setenv PATH "$conda_forge/bin"
}

long_case_ucx() {
  start_site_relay
  cross_by_name 13337 "${container[@]}" "$conda_forge/bin/ucx_perftest" -t tag_bw -s 1048576 -n 4 -w 1
  expect_log client '^Final: +4 '
  expect_carried $((4 * 1048576))
}
