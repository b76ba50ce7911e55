# Any RDMA program, in both directions, if both its ends run under `ibrelay exec`:
#
#   relay$  ibrelay keygen /etc/ibrelay/tunnel.key
#   relay$  ibrelay hosts --config tunnel.yaml > hosts.yaml   # copy both to each host's /etc/ibrelay
#   server$ ibrelay exec -- ib_write_bw
#   client$ ibrelay exec -- ib_write_bw SERVER
routes:
  - protocol: tunnel
    between: [192.0.2.1, 198.51.100.1]   # port 7470, unless another is given
    allow: [192.0.2.0/24, 198.51.100.0/24]
    # A list gives each job a key of its own. Hosts with different keys cannot reach each other.
    key_file: /etc/ibrelay/tunnel.key
