# For each of two relays that share a floating address; keepalived.conf moves it.
routes:
  - name: floating
    # A wildcard accepts on the floating address as soon as that arrives. A relay that named the
    # address would not be ready until it held it.
    listen: 0.0.0.0:7471
    to: 198.51.100.2:7471
    allow: [192.0.2.0/24]    # the wildcard also listens on the servers' fabric
