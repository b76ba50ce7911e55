# A quick proof that RDMA reads and writes cross between two fabrics:
#
#   server$ rping -s -a 198.51.100.2
#   client$ rping -c -a 192.0.2.1 -C 10 -V -v
routes:
  - protocol: rping
    listen: 192.0.2.1   # port 7174, unless another is given
    to: 198.51.100.2
