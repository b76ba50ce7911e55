# Any RDMA program, in both directions, if both its ends run under `ibrelay exec`:
#
#   server$ ibrelay exec --relay 198.51.100.1 -- ib_write_bw
#   client$ ibrelay exec --relay 192.0.2.1 -- ib_write_bw SERVER
routes:
  - protocol: tunnel
    between: [192.0.2.1, 198.51.100.1]   # port 7470, unless another is given
    allow: [192.0.2.0/24, 198.51.100.0/24]
    # Hosts with different keys cannot reach each other, and one with none is refused.
    # key_file: [/etc/ibrelay/job-a.key, /etc/ibrelay/job-b.key]
