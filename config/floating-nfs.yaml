# For each of two relays in front of NFS servers. keepalived-nfs.conf moves the address that clients
# mount, and with it the addresses under which the servers know them. A server's locks, and its
# record of the calls that it has already carried out, go by those.
routes:
  - name: home
    protocol: nfs
    # A wildcard accepts on the floating address as soon as that arrives.
    listen: 0.0.0.0
    allow: [192.0.2.0/29]
    # Use a rule even for one shared address. Unlike a plain source, a rule's addresses may be
    # missing while the relay is ready.
    source:
      - {clients: 192.0.2.0/29, address: 198.51.100.64/29}
    # Both relays must have the same lists.
    to:
      - {address: 198.51.100.2, clients: [192.0.2.0/30]}
      - {address: 198.51.100.4, clients: [192.0.2.4/30]}
    # Only for NFSv3.
    nfs3: true
    callbacks_from: 192.0.2.10
