routes:
- {protocol: datagrams, listen: "[gid:fe80::1/0x8001]:1", to: b:2, capture: a, deny: "gid:fe80::/64"}
- {protocol: datagrams, listen: 239.1.1.1, to: "ff0e::1", listen_source: a, source: b, both_ways: on}
