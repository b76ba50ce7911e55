#include "tools/hosts/hosts_file.hpp"

#include "support/catch.hpp"

namespace ibrelay::hosts {
namespace {

const std::string printed = R"(version: 1
key_file: /etc/ibrelay/tunnel.key
relays:
  - fabrics:
      - address: 192.0.2.1:7470
        link_layer: infiniband
        mtu: 4096
        subnets: [192.0.2.0/24, 203.0.113.0/25]
      - address: "[2001:db8::1]:7480"
        link_layer: ethernet
        mtu: 1024
        subnets: [2001:db8::/64]
)";

std::string with(std::string_view part, std::string_view replacement) {
  return std::string(printed).replace(printed.find(part), part.size(), replacement);
}

}  // namespace

TEST_CASE("hosts.yaml keeps its meaning when it is printed, and when it is passed to the library") {
  const File file = File::parse(printed, "hosts.yaml");
  const wire::TunnelInfo info = file.tunnels.at(0).info_for(0);
  CHECK((info.has_virtual_subnet == 1 && info.far_is_infiniband == 0 &&
         info.far_mtu == IBV_MTU_1024));
  CHECK(file.tunnels[0].fabrics[0].subnets.at(1).to_string() == "203.0.113.0/25");
  CHECK(File::parse(file.to_yaml(), "hosts.yaml").tunnels == file.tunnels);
  // Any file of the right size is a key.
  const std::string key = IBRELAY_SOURCE_DIR "/config/minimal.yaml";
  CHECK(host::Settings::read("", host::encode(file.tunnels), key).tunnels == file.tunnels);
  CHECK(host::Settings::read("192.0.2.9", host::encode(file.tunnels), key).tunnels.empty());
  CHECK_THROWS_WITH(host::Settings::read("", "192.0.2.1,1,9", key), ContainsSubstring("unset it"));
}

TEST_CASE("a key_file that is not absolute is beside hosts.yaml") {
  CHECK(File::parse(with("/etc/ibrelay/", ""), "/srv/hosts.yaml").key_file == "/srv/tunnel.key");
}

TEST_CASE("a mistake in hosts.yaml is named, with its line") {
  using Case = std::pair<std::string, std::string>;
  const auto [yaml, problem] =
      GENERATE(Case(with("version: 1", "version: 2"), "hosts.yaml:1: version: "),
               Case(with("link_layer: inf", "link_layr: inf"), "did you mean link_layer?"),
               Case(with("mtu: 4096", "mtu: 9000"), "hosts.yaml:7: "),
               Case(with("192.0.2.1:7470", "relay.example"), "is not one port's IP address"),
               Case(with("[2001:db8::/64]", "[]"), "list the hosts' subnets"),
               Case(printed.substr(0, printed.rfind("      - address")), "needs two entries"),
               Case("", "relays: missing"));
  CHECK_THROWS_WITH(File::parse(yaml, "hosts.yaml"), ContainsSubstring(problem));
}

}  // namespace ibrelay::hosts
