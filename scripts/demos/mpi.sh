# shellcheck shell=bash
# lab: --three --management --card connectx
# packages: mpi
# builds: checked_job
# shellcheck source=../../tests/lab/lib/tunnel.sh
source "$SOURCE_DIR/tests/lab/lib/tunnel.sh"
# shellcheck source=../../tests/lab/lib/mpich.sh
source "$SOURCE_DIR/tests/lab/lib/mpich.sh"

step "Three guests are up, on two emulated InfiniBand subnets. A management network carries TCP:"
cat <<'END'

   client ═══ fabric a ═══ relay ═══ fabric b ═══ server
   ranks 0, 1    192.0.2.1       198.51.100.1     ranks 2, 3
END

step "Start the tunnel. Its key was made by ibrelay keygen, and all three guests can read it."
show_start relay relay ibrelay run "${tunnel_route[@]}"
await_ready relay

step "Give both hosts the same file, which ibrelay hosts prints."
publish_relay "${tunnel_route[@]}"
show client cat /etc/ibrelay/hosts.yaml

step "Run a job on stock MPICH and UCX. It checks its collectives and its one-sided calls."
show relay "${mpich_job[@]}"

step "The relay's own counts."
stop relay
echo "   $(count_log relay 'pulled_bytes') pairs of QPs moved bulk data, and $(carried_bytes) bytes crossed in all."
