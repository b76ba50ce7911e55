x-a: &a {window: 8, keepalive: off, deny: [192.0.2.9, "2001:db8::/32"]}
x-b: &b {<<: *a, max_message_size: 1.5k, type_of_service: 0x68}
workers: [{device: "rxe0:1", cpus: "0-1,3"}]
routes:
- {<<: [*b, *a], listen: "*:1", to: &t [b:2, {address: "[fe80::1%lo]:3", backup: yes}]}
- {listen: a:2, to: *t, source: a, name: "\u00e9"}
