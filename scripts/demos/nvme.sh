# shellcheck shell=bash
# lab: --three --card connectx --package nvme-cli --package fio

# shellcheck source=../../tests/lab/lib/nvme.sh
source "$SOURCE_DIR/tests/lab/lib/nvme.sh"

nqn=nqn.2014-08.org.example:disk

serve_disk() {
  nvme_export $nqn "$(ram_disk 256M)"
  nvme_listen 1 198.51.100.2:4420 $nqn
}

step "Three guests are up, on two emulated InfiniBand subnets:"
cat <<'END'

   client ═══ fabric a ═══ relay ═══ fabric b ═══ server
   192.0.2.2     192.0.2.1       198.51.100.1     198.51.100.2
END

step "The server's kernel offers a disk over NVMe, but the client cannot reach it."
on server serve_disk
on client modprobe nvme-rdma
expect_failure show client ip route get 198.51.100.2

step "Start the relay."
show_start relay relay ibrelay run --listen 192.0.2.1 --to 198.51.100.2 --protocol nvme-of \
  --allow 192.0.2.0/24
await_ready relay
indent <relay.log
lines_shown=$(count_log relay .)

step "The client asks the relay what there is. The server's answer now names the relay's address."
show client nvme discover -t rdma -a 192.0.2.1 -s 4420 | grep -E '\$|^ +(trsvcid|subnqn|traddr):'

step "The client's kernel attaches the disk."
show client nvme connect-all -t rdma -a 192.0.2.1 -s 4420 --keep-alive-tmo 60
on client await nvme_namespace $nqn >/dev/null
disk=$(on client nvme_namespace $nqn)
show client lsblk "$disk"

step "Write to it, and read everything back."
show client fio --name=demo --filename="$disk" --size=16m --direct=1 --ioengine=libaio \
  --iodepth=32 --rw=randwrite --bs=64k --verify=crc32c | grep -E '\$|err=|READ:|WRITE:'

step "The relay's own counts, a line for each queue."
show client nvme disconnect -n $nqn
stop relay
tail -n +$((lines_shown + 1)) relay.log | indent

cat <<END

The rates above are those of an emulated network card. On real hardware, on a machine with a port
on each fabric, run:

   $BUILD_DIR/ibrelay run --listen RELAY_ADDRESS --to TARGET_ADDRESS --protocol nvme-of --allow HOSTS_SUBNET
END
