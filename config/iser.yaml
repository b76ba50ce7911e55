# An iSCSI target with two iSER portals. Initiators run:
#
#   iscsiadm --mode discovery --type sendtargets --portal 192.0.2.1 --interface iser --login

# The last two are the defaults. Together they reserve 5.5 MiB for each session.
x-iser: &iser
  protocol: iser
  allow: [192.0.2.0/24]  # required: the initiators that may connect
  max_queue_depth: 64
  staging_size: 4MiB     # data in flight; further commands wait

# One route for each portal, so that discovery lists two paths.
routes:
  - <<: *iser
    name: portal-1
    listen: 192.0.2.1    # port 3260, unless another is given
    to: 198.51.100.2

  - <<: *iser
    name: portal-2
    listen: 192.0.2.1:3261
    to: 198.51.100.4
