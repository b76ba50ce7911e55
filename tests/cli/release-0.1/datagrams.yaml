# Unreliable datagrams. docs/datagrams.md explains flows and bridges.
routes:
  # Each client that looks up this address gets a flow of its own to the server.
  - name: udaddy
    protocol: datagrams
    listen: 192.0.2.1:7174
    to: 198.51.100.2:7174
    idle_timeout: 1m
    translate_immediate: true   # udaddy names its QP in the immediate data

  # One multicast group, repeated from each fabric to the other.
  - name: ticks
    protocol: datagrams
    listen: 239.1.1.1
    listen_source: 192.0.2.1    # this machine's address on the first fabric
    to: 239.1.1.1
    source: 198.51.100.1        # and on the second
    both_ways: true
