# From a fabric with IP addresses to one that has only GIDs. See docs/native-addresses.md.
routes:
  - listen: 192.0.2.1:7471
    to: "[gid:fe80::2:c903:2:7/0x8001]:7471"   # the server's GID, in partition 0x8001
    source: gid:fe80::2:c903:2:1               # the relay's port on that fabric
