# An NFSv3 server on the other fabric. Stop rpcbind on this machine. Clients then run:
#
#   mount -o vers=3,rdma 192.0.2.1:/srv/export /mnt
routes:
  - name: nfs
    protocol: nfs
    nfs3: true               # also carry mounts and locks, over TCP and UDP
    listen: 192.0.2.1
    to: 198.51.100.2
    allow: [192.0.2.0/26]
    # Locks need an address for each client, which this machine must hold. Export to these.
    # With one address for all, mounts work, and a lock fails with ENOLCK.
    source:
      - {clients: 192.0.2.0/26, address: 198.51.100.64/26}
