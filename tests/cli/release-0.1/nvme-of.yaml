# An NVMe target with two ports. Hosts run:
#
#   nvme connect-all --transport rdma --traddr 192.0.2.1 --trsvcid 4420
#
# Linux's target lists only the port that a host asks. For that command to find both paths, give each
# target port a referral to the other; or run it again with `--trsvcid 4421`.
#
# `ibrelay check --config nvme-of.yaml --clients 500` prints the memory that 500 hosts need.

# These are the defaults. Together they reserve about 0.6 MiB for each queue.
x-nvme: &nvme
  protocol: nvme-of
  max_io_queues: auto    # what the target offers, if there is room
  max_queue_depth: 64
  max_io_size: 1MiB      # hosts split anything larger
  staging_size: 2MiB     # data in flight on each I/O queue; further commands wait

# One route for each target port, so that hosts see two paths. A list under one `to` would make them
# one path.
routes:
  - <<: *nvme
    name: port-1
    listen: 192.0.2.1    # port 4420, unless another is given
    to: 198.51.100.2

  - <<: *nvme
    name: port-2
    listen: 192.0.2.1:4421
    to: 198.51.100.4
