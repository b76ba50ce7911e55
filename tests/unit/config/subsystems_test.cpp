#include "kinds/staged/settings.hpp"
#include "support.hpp"
#include "support/catch.hpp"

namespace ibrelay::config::testing {
namespace {

std::string route_to_arrays(const std::string& protocol, const std::string& second) {
  return "routes:\n- {listen: '192.0.2.1:1', allow: 192.0.2.0/24, protocol: " + protocol +
         ", to: [{address: '198.51.100.2:1', subsystems: [nqn.a, nqn.b]}, " + second + "]}\n";
}

kinds::staged::Settings nvme_settings(std::vector<std::string> keys) {
  keys.insert(keys.end(), {"protocol: nvme-of", "allow: 192.0.2.0/24"});
  return kinds::staged::settings_of(accepted(route_with(keys)).routes.at(0));
}

}  // namespace

TEST_CASE("hosts and subsystems are one name or a list") {
  const protocols::Access access = nvme_settings({"allow_hosts: nqn.2014-08.org.example:one",
                                                  "allow_subsystems: [nqn.a, nqn.b, nqn.a]"})
                                       .access;
  CHECK(access == protocols::Access{{"nqn.2014-08.org.example:one"}, {"nqn.a", "nqn.b"}});
  const Config config =
      accepted(route_to_arrays("nvme-of", "{address: 198.51.100.3, subsystems: nqn.c}"));
  CHECK(config.routes.at(0).backends.at(1).subsystems == std::vector<std::string>{"nqn.c"});
}

TEST_CASE("a list of names that cannot mean what it says is refused") {
  const auto nvme_with = [](const std::string& key) {
    return refusal(route_with({"protocol: nvme-of", key}));
  };
  CHECK_THAT(nvme_with("allow_hosts: []"), ContainsSubstring("is empty"));
  CHECK_THAT(nvme_with("allow_hosts: nqn.a, nqn.b"), ContainsSubstring("no space or comma"));
  CHECK_THAT(nvme_with("allow_hosts: " + std::string(224, 'n')), ContainsSubstring("223 bytes"));
  CHECK_THAT(refusal(route_with({"protocol: nfs", "allow_hosts: nqn.a"})),
             ContainsSubstring("use protocol nvme-of"));
  CHECK_THAT(refusal(route_to_arrays("nfs", "198.51.100.3")),
             ContainsSubstring("use protocol nvme-of"));
  CHECK_THAT(refusal(route_to_arrays("nvme-of", "198.51.100.3")),
             ContainsSubstring("for every backend, or none"));
}

TEST_CASE("a number for max_io_queues leaves a controller no spare ones") {
  CHECK(nvme_settings({"max_io_queues: 4"}).limits.spare_io_queues == 0);
  CHECK(nvme_settings({"max_io_queues: auto"}).limits.spare_io_queues == 124);
}

TEST_CASE("max_io_size is by default what staging_size has room for, up to 1 MiB") {
  CHECK(nvme_settings({}).limits.max_io_size == 1 << 20);
  CHECK(nvme_settings({"staging_size: 64MiB"}).limits.max_io_size == 1 << 20);
  CHECK(nvme_settings({"staging_size: 1500KiB"}).limits.max_io_size == 512 << 10);
  CHECK(nvme_settings({"staging_size: 256KiB"}).limits.max_io_size == 128 << 10);
  CHECK(nvme_settings({"max_io_size: 2MiB", "staging_size: 4MiB"}).limits.max_io_size == 2 << 20);
}

}  // namespace ibrelay::config::testing
