# Release 0.1 wrote `client-servers`, beside this file, while it ran this configuration.
routes:
  - name: home
    protocol: nfs
    listen: 192.0.2.1
    allow: [192.0.2.0/24]
    source: 198.51.100.1
    to:
      - 198.51.100.2
      - {address: 198.51.100.3, name: second}
      - {address: 198.51.100.4, backup: true}
  - name: quota
    protocol: tcp
    listen: 192.0.2.1:875
    allow: [192.0.2.0/24]
    same_backend_as: home
    connect_timeout: 1s
    to: ["198.51.100.2:875", "198.51.100.3:875", {address: "198.51.100.4:875", backup: true}]
