# An NFS server on the other fabric. Clients run:
#
#   mount -t nfs -o vers=4.2,proto=rdma,port=20049 192.0.2.1:/ /mnt
routes:
  - name: home
    protocol: nfs
    listen: 192.0.2.1       # port 20049, unless another is given
    to: 198.51.100.2
    # The server sees clients as these addresses, which this machine must hold. Export to them...
    source:
      - {clients: 192.0.2.16/28, address: 198.51.100.10}   # the admin nodes
      - 198.51.100.1                                       # everyone else
    # ...and say here which clients may connect.
    allow: [192.0.2.0/25]
    max_queue_depth: 32     # the default: calls that a client may have outstanding
    staging_size: 8MiB      # the default: data in flight on a connection; further calls wait
