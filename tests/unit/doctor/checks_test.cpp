#include "tools/doctor/checks.hpp"
#include "support/catch.hpp"

#include <cstdlib>
#include <fstream>

namespace ibrelay::doctor {
namespace {

/// A healthy machine in a scratch folder, with an InfiniBand card `ib` and a RoCE card `roce`.
class FakeMachine {
 public:
  FakeMachine() {
    std::string folder = std::filesystem::temp_directory_path() / "ibrelay-doctor-XXXXXX";
    REQUIRE(mkdtemp(folder.data()) != nullptr);
    machine.root = folder;
    machine.host.memory = 1ULL << 36;
    write("dev/infiniband/rdma_cm", "");
    write("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never");
    write("proc/sys/net/ipv4/conf/all/arp_ignore", "1");

    add_card("ib", "uverbs0", "InfiniBand");
    write_card("ib/device/net/ib0/type", "32");
    write_card("ib/device/net/ib0/dev_port", "0");
    write_card("ib/ports/1/gids/0", "fe80:0000:0000:0000:0002:c903:0001:0001");
    give_address("ib0", "192.0.2.1");

    add_card("roce", "uverbs1", "Ethernet");
    for (const auto& [index, type] : {std::pair{"0", "IB/RoCE v1"}, std::pair{"1", "RoCE v2"}}) {
      write_card(std::string("roce/ports/1/gid_attrs/ndevs/") + index, "eth1");
      write_card(std::string("roce/ports/1/gid_attrs/types/") + index, type);
    }
    give_address("eth1", "198.51.100.1");
  }
  FakeMachine(const FakeMachine&) = delete;
  FakeMachine& operator=(const FakeMachine&) = delete;
  ~FakeMachine() {
    std::error_code ignored;
    std::filesystem::remove_all(machine.root, ignored);
  }

  void write(const std::string& path, const std::string& line) const {
    std::filesystem::create_directories((machine.root / path).parent_path());
    std::ofstream(machine.root / path) << line << '\n';
  }
  void write_card(const std::string& path, const std::string& line) const {
    write("sys/class/infiniband/" + path, line);
  }
  void remove(const std::string& path) const { std::filesystem::remove_all(machine.root / path); }
  void give_address(const std::string& interface, const std::string& host) {
    machine.addresses[interface] = {{Address::resolve(host, 0).front(), 24}};
  }

  [[nodiscard]] Report examine() const {
    Report report;
    check_devices(machine, report);
    check_ports(machine, report);
    check_memory(machine, report);
    return report;
  }

  /// Requires that exactly one thing is wrong.
  void expect(Verdict verdict, const std::string& text, const std::string& fix) const {
    const Report report = examine();
    INFO(report.to_string());
    REQUIRE(report.findings().size() == report.count(Verdict::ok) + 1);
    for (const Finding& finding : report.findings()) {
      if (finding.verdict == Verdict::ok) continue;
      CHECK(finding.verdict == verdict);
      CHECK_THAT(finding.subject + ": " + finding.text, ContainsSubstring(text));
      CHECK_THAT(finding.fix, ContainsSubstring(fix));
    }
  }

  Machine machine;

 private:
  void add_card(const std::string& name, const std::string& node, const std::string& link_layer) {
    write("dev/infiniband/" + node, "");
    write("sys/class/infiniband_verbs/" + node + "/ibdev", name);
    for (const std::string end : {"/device/current", "/device/max"}) {
      write_card(name + end + "_link_width", "16");
      write_card(name + end + "_link_speed", "16.0 GT/s PCIe");
    }
    write_card(name + "/device/numa_node", "1");
    write_card(name + "/device/local_cpulist", "8-15");
    write_card(name + "/ports/1/link_layer", link_layer);
    write_card(name + "/ports/1/state", "4: ACTIVE");
    write_card(name + "/ports/1/phys_state", "5: LinkUp");
    write_card(name + "/ports/1/rate", "100 Gb/sec (4X EDR)");
    machine.verbs_devices.push_back(name);
    machine.mtus[name + ":1"] = 4096;
  }
};

}  // namespace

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
