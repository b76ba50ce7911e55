routes:
  - {protocol: datagrams, listen: 119.1.1.1, listen_source: 192.0.2.1, to: 239.1.1.1, source: 198.51.100.1}
  - {protocol: datagrams, listen: 240.1.1.1, listen_source: 192.0.2.1, to: 239.1.1.2, source: 198.51.100.1}
