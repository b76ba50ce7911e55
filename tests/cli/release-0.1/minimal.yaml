# The least that a relay needs. Clients dial `listen` where they would have dialled the server.
#
#   ibrelay check --config minimal.yaml    # shows every default
#   ibrelay run --config minimal.yaml
routes:
  - listen: 192.0.2.1:7471   # this machine's RDMA port on the clients' fabric
    to: 198.51.100.2:7471    # the server, on the other fabric
