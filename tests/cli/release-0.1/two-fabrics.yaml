# A machine with a port on each of two fabrics, relaying in both directions, tuned for latency.

log:
  prefix: east-west          # tells this relay's lines from another's
  level: info                # debug, info, warning or error
  format: text               # or json

memory_limit: 4GiB           # for all connections together
spin: forever                # workers never sleep, so each keeps its CPU busy
http: 127.0.0.1:9471         # /metrics, /healthz, /readyz and the status page

workers:                     # choose CPUs on each device's NUMA node: see `ibrelay doctor`
  - device: mlx5_0
    cpus: [2, 3]
  - device: mlx5_1:1         # one port of a device
    cpus: [4]

routes:
  # Many small messages. A connection takes 2 x window x max_message_size of memory.
  - name: telemetry
    listen: 192.0.2.1:7471
    to: 198.51.100.2:7471
    source: 198.51.100.1     # leave by this port, whatever the routing table says
    max_message_size: 4KiB
    window: 512
    type_of_service: 104     # DSCP 26, if that is the fabric's lossless class

  # The other direction, from IPv6 to a host name. An IPv6 address needs the quotes.
  - name: results
    listen: "[2001:db8:b::1]:7472"
    to: collector.example.net:7472
    max_message_size: 1MiB
    window: 16
