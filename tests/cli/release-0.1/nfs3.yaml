# An NFSv3 server on the other fabric: its data over RDMA, and its mount and lock protocols over TCP
# and UDP. docs/nfs.md says which ports to fix on the server and the clients, which then run:
#
#   mount -o vers=3,rdma 192.0.2.1:/srv/export /mnt
x-clients: &clients
  allow: [192.0.2.0/26]
  # Locks need an address for each client, which this machine must hold. Export to these.
  source:
    - {clients: 192.0.2.0/26, address: 198.51.100.64/26}

x-side: &side
  <<: *clients
  same_backend_as: nfs   # with several servers, a client reaches the same one on every route

# For locks, the server also calls clients, at the addresses above.
x-both-ways: &both_ways
  <<: *side
  callbacks_from: 192.0.2.1

routes:
  - {<<: *clients, name: nfs, protocol: nfs, listen: 192.0.2.1, to: 198.51.100.2}

  # rpcbind tells its callers the other ports, so those must be the same here as on the server.
  - &rpcbind
    <<: *both_ways
    name: rpcbind
    protocol: tcp
    listen: 0.0.0.0:111
    to: 198.51.100.2:111
    rewrite_rpcbind: true
  - {<<: *rpcbind, name: rpcbind-udp, protocol: udp}

  - &mountd
    {<<: *side, name: mountd, protocol: tcp, listen: "192.0.2.1:20048", to: "198.51.100.2:20048"}
  - {<<: *mountd, name: mountd-udp, protocol: udp}

  - {<<: *both_ways, name: lockd, protocol: tcp, listen: "0.0.0.0:4045", to: "198.51.100.2:4045"}
  - {<<: *both_ways, name: statd, protocol: udp, listen: "0.0.0.0:32765", to: "198.51.100.2:32765"}
