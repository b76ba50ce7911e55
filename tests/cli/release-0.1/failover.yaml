# Several servers behind each address, and limits on who may connect.

# A top-level key that starts with x- holds settings for routes to share.
x-guarded: &guarded
  allow: [192.0.2.0/24]
  deny: [192.0.2.128/26]            # wins over allow
  max_connections_per_client: 16
  max_connect_rate: 200             # a second, from all clients together
  connect_timeout: 20s              # shared among the backends tried

routes:
  - <<: *guarded
    name: ingest
    listen: 192.0.2.1:7471
    balance: least-connections
    max_connections: 1000
    to:
      - 198.51.100.2:7471
      - 198.51.100.3:7471
      - address: 198.51.100.9:7471
        name: spare
        backup: true                # used only while the others are down

  - <<: *guarded
    name: sessions
    listen: 192.0.2.1:7472
    balance: client-address         # a client returns to the same server
    max_connections_per_client: 2   # a route's own key wins over a merged one
    to: [198.51.100.2:7472, 198.51.100.3:7472]
