# shellcheck shell=bash
# What an operator installs. tests/cli/package.sh and clone.sh make the programs that this runs.

case_doctor_describes_the_machine_and_its_fixes_work() {
  ip link set port_b mtu 1500
  defer ip link set port_b mtu 4200
  start before ibrelay doctor
  finish before
  expect_log before '^ok +rxe_a:1: ACTIVE, RoCE v2, .*, MTU 4096$'
  expect_log before '^ok +rxe_b:1: ACTIVE, RoCE v2, .*, MTU 1024$'
  expect_log before '^ok +rxe_b:1: 198.51.100.1/24 on port_b$'
  expect_log before '^ok +rdma_cm: usable$'
  expect_log before '^warning +ARP: port_a and port_b will answer'

  sed -n 's/^ *fix: //p' before.log | sed 's/sudo //' | sh -e
  start after ibrelay doctor
  finish after
  expect_log after '^0 problems, 0 warnings$'
}

case_doctor_sees_what_a_user_may_not_do() {
  chmod 600 /dev/infiniband/uverbs1
  defer chmod 666 /dev/infiniband/uverbs1
  start doctor prlimit --memlock=65536 as_user ibrelay doctor
  finish doctor 1
  expect_log doctor '^PROBLEM +rxe_b: this user may not open /dev/infiniband/uverbs1$'
  expect_log doctor '^warning +memlock: 64KiB for this user'
}

case_doctor_tries_each_route() {
  start_server server 192.0.2.1:7473
  cat >relay.yaml <<-END
	routes:
	- {name: good, listen: "192.0.2.1:7471", to: "198.51.100.1:7472"}
	- {name: absent, listen: "192.0.2.77:7471", to: "203.0.113.1:7472"}
	- {name: taken, listen: "192.0.2.1:7473", to: "server.invalid:7472"}
	END
  start doctor ibrelay doctor --config relay.yaml
  finish doctor 1
  expect_log doctor '^ok +route good: can listen on 192.0.2.1:7471, on rxe_a:1$'
  expect_log doctor '^ok +route good: has a path to 198.51.100.1:7472, from 198.51.100.1 on rxe_b:1$'
  expect_log doctor '^PROBLEM +route absent: cannot listen on 192.0.2.77:7471: no RDMA port has'
  expect_log doctor '^PROBLEM +route absent: has no path to 203.0.113.1:7472'
  expect_log doctor '^warning +route taken: cannot listen on 192.0.2.1:7473: it is taken'
  expect_log doctor '^PROBLEM +route taken: cannot resolve the name server.invalid$'
  expect_equal "$(count_log doctor ' fix: ')" "$(count_log doctor '^(warning|PROBLEM)')" fixes
}
