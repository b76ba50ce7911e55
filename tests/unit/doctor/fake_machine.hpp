#pragma once

#include <cstdlib>
#include <fstream>

#include "support/catch.hpp"
#include "tools/doctor/checks.hpp"

namespace ibrelay::doctor {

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
      CHECK_THAT(finding.subjects.at(0) + ": " + finding.text, ContainsSubstring(text));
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

}  // namespace ibrelay::doctor
