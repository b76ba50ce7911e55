# The ibrelay service's configuration. Put your own addresses in the route below, then:
#
#   ibrelay doctor --config THIS_FILE
#   systemctl enable --now ibrelay
#
# After a later change, `systemctl reload ibrelay` applies it and keeps every connection.
# `man ibrelay` lists the keys, and share/doc/ibrelay/examples has fuller files.

log:
  level: info

# http: 127.0.0.1:9471        # metrics, health checks and the status page

routes:
  - name: example
    listen: 192.0.2.1:7471    # this machine's RDMA port, which clients dial
    to: 198.51.100.2:7471     # the server
    protocol: messages        # or nvme-of, nfs, iser, rping, datagrams, tcp, udp
