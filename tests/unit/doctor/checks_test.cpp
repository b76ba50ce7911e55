#include "fake_machine.hpp"

namespace ibrelay::doctor {

TEST_CASE_METHOD(FakeMachine, "a healthy machine is described") {
  CHECK(examine().to_string() == R"(ok       ib: usable; on NUMA node 1, with CPUs 8-15
ok       ib: PCIe x16 at 16 GT/s
ok       roce: usable; on NUMA node 1, with CPUs 8-15
ok       roce: PCIe x16 at 16 GT/s
ok       rdma_cm: usable
ok       ib:1: ACTIVE, InfiniBand, 100 Gb/sec (4X EDR), MTU 4096
ok       ib:1: gid:fe80:0000:0000:0000:0002:c903:0001:0001
ok       ib:1: 192.0.2.1/24 on ib0
ok       roce:1: ACTIVE, RoCE v1 and v2, 100 Gb/sec (4X EDR), MTU 4096
ok       roce:1: 198.51.100.1/24 on eth1
ok       ARP: each port answers only for its own addresses
ok       memlock: no limit applies to this user
ok       huge pages: transparent ones are on, and 0 reserved ones are free
ok       vm.max_map_count: 65530

0 problems, 0 warnings
)");
}

TEST_CASE_METHOD(FakeMachine, "a fault of a device comes with its fix") {
  SECTION("none at all") {
    remove("sys/class");
    expect(Verdict::problem, "no RDMA device", "rdma link add");
  }
  SECTION("no rdma_cm") {
    remove("dev/infiniband/rdma_cm");
    expect(Verdict::problem, "rdma_cm: has no node", "modprobe rdma_ucm");
  }
  SECTION("no verbs node") {
    remove("sys/class/infiniband_verbs/uverbs1");
    expect(Verdict::problem, "roce: has no node", "modprobe ib_uverbs");
  }
  SECTION("a node of another user") {
    machine.forbidden_nodes = {"uverbs0"};
    expect(Verdict::problem, "ib: this user may not", "chmod a+rw /dev/infiniband/uverbs0");
  }
  SECTION("no provider") {
    machine.verbs_devices = {"ib"};
    expect(Verdict::problem, "roce: libibverbs has no driver", "ibverbs-providers");
  }
  SECTION("an iWARP card") {
    write_card("roce/node_type", "4: RNIC");
    expect(Verdict::warning, "roce is an iWARP device", "rdma link");
  }
  SECTION("a narrow slot") {
    write_card("ib/device/current_link_width", "8");
    expect(Verdict::warning, "ib: PCIe x8 at 16 GT/s, but the card can do x16", "lspci");
  }
  SECTION("a slow slot") {
    write_card("ib/device/current_link_speed", "2.5 GT/s PCIe");
    expect(Verdict::warning, "ib: PCIe x16 at 2.5 GT/s, but", "lspci");
  }
}

TEST_CASE_METHOD(FakeMachine, "a virtual function has no PCIe link or NUMA node to report") {
  write_card("ib/device/current_link_width", "0");
  write_card("ib/device/numa_node", "-1");
  CHECK_THAT(examine().to_string(), ContainsSubstring("ib: usable; on no particular NUMA node") &&
                                        !ContainsSubstring("ib: PCIe") &&
                                        ContainsSubstring("0 warnings"));
}

TEST_CASE_METHOD(FakeMachine, "a fault of a port comes with its fix") {
  SECTION("no subnet manager") {
    write_card("ib/ports/1/state", "2: INIT");
    expect(Verdict::warning, "ib:1: INIT (LinkUp); no subnet manager", "opensm");
  }
  SECTION("no cable in the only port") {
    remove("sys/class/infiniband/roce");
    write_card("ib/ports/1/state", "1: DOWN");
    write_card("ib/ports/1/phys_state", "2: Polling");
    expect(Verdict::problem, "ib:1: DOWN (Polling); check its cable", "ibstat ib 1");
  }
  SECTION("an interface that is down") {
    write_card("roce/ports/1/state", "1: DOWN");
    expect(Verdict::warning, "roce:1: DOWN", "ip link set eth1 up");
  }
  SECTION("no IPoIB on this port") {
    write_card("ib/device/net/ib0/dev_port", "1");
    expect(Verdict::warning, "ib:1: has no IPoIB interface", "modprobe ib_ipoib");
  }
  SECTION("only a link-local address") {
    give_address("ib0", "fe80::1");
    expect(Verdict::warning, "ib:1: has no IPoIB address", "address add ADDRESS/LENGTH dev ib0");
  }
  SECTION("a small MTU") {
    machine.mtus["roce:1"] = 1024;
    expect(Verdict::warning, "roce:1: an RDMA MTU of 4096", "ip link set eth1 mtu 4200");
  }
  SECTION("RoCE v1 by default") {
    write("sys/kernel/config/rdma_cm/roce/ports/1/default_roce_mode", "IB/RoCE v1");
    expect(Verdict::warning, "with RoCE v1", "/sys/kernel/config/rdma_cm/roce/ports/1/default");
  }
}

TEST_CASE_METHOD(FakeMachine, "ARP is judged by each interface's effective settings") {
  write("proc/sys/net/ipv4/conf/all/arp_ignore", "0");
  expect(Verdict::warning, "eth1 and ib0 will answer", "net.ipv4.conf.all.arp_ignore=1");
  write("proc/sys/net/ipv4/conf/eth1/arp_ignore", "2");
  expect(Verdict::warning, "ARP: ib0 will answer", "arp_ignore=1");

  SECTION("a filter does as well") { write("proc/sys/net/ipv4/conf/ib0/arp_filter", "1"); }
  SECTION("one IPv4 port cannot be confused") { give_address("eth1", "2001:db8::1"); }
  CHECK(examine().count(Verdict::warning) == 0);
}

TEST_CASE_METHOD(FakeMachine, "a limit on memory comes with its fix") {
  SECTION("memlock") {
    machine.host.memlock = 64U << 20;
    expect(Verdict::warning, "64MiB for this user, which holds at most 4 connections", "prlimit");
  }
  SECTION("huge pages") {
    write("sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]");
    expect(Verdict::warning, "transparent ones are off", "echo madvise");
    write("sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "512");
    CHECK(examine().count(Verdict::warning) == 0);
  }
  SECTION("mappings") {
    machine.host.mappings = 1000;
    expect(Verdict::warning, "vm.max_map_count: 1000", "sysctl -w vm.max_map_count=");
  }
}

}  // namespace ibrelay::doctor
