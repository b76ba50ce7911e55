// Folders of files, the changes of a reload, and health checks.

#include "config/changes.hpp"
#include "support.hpp"
#include "support/catch.hpp"

namespace ibrelay::config::testing {
namespace {

using namespace std::chrono_literals;

struct Folder : TemporaryFolder {
  [[nodiscard]] Config read() const { return config::read(read_source(path())); }
  [[nodiscard]] std::string complaint() const {
    return complaint_of([this] { return read(); });
  }
};

std::string route_on(const std::string& port) {
  return "routes:\n" + route_between("192.0.2.1:" + port, "198.51.100.2:1");
}

}  // namespace

TEST_CASE("a folder's files are read in order: routes add up, and a later value wins") {
  const Folder folder;
  folder.add("20-b.yml", "log: {level: debug}\nspin: 2ms\n" + route_on("2"));
  folder.add("10-a.yaml", "log: {level: error, prefix: one}\nspin: 1ms\n" + route_on("1"));
  folder.add("30-lone.yaml", "x-to: &to 198.51.100.2:1\nroutes: {listen: '192.0.2.1:3', to: *to}");
  folder.add("40-off.yaml", "# routes:\n");
  folder.add("50-none.yaml", "routes:\n");
  for (const char* litter : {".10-a.yaml", "10-a.yaml~", "10-a.yaml.dpkg-old"})
    folder.add(litter, "{");
  CHECK(folder.read() == accepted("log: {level: debug, prefix: one}\nspin: 2ms\n" + route_on("1") +
                                  route_between("192.0.2.1:2", "198.51.100.2:1") +
                                  route_between("192.0.2.1:3", "198.51.100.2:1")));
}

TEST_CASE("a folder's problems name their files, in order") {
  const Folder folder;
  CHECK_THAT(folder.complaint(), ContainsSubstring("has 0 files that end in .yaml"));
  folder.add("a.yaml", route_on("1") + "spinn: 1ms\n");
  folder.add("b.yaml", route_on("1"));
  folder.add("c.yaml", "- a list\n");
  const std::string complaint = folder.complaint();
  CHECK(complaint.find("/a.yaml:3: spinn") < complaint.find("/b.yaml:2: listen"));
  CHECK(complaint.find("/b.yaml:2: listen") < complaint.find("/c.yaml:1: "));
  CHECK_THAT(complaint, ContainsSubstring("/c.yaml:1: ") &&
                            ContainsSubstring("line 2 of " + folder.path() + "/a.yaml"));
}

TEST_CASE("the changes of a reload are named one to a line") {
  const Config old = accepted(R"(routes:
    - {name: kept, listen: '192.0.2.1:1', to: ['198.51.100.2:1', '198.51.100.3:1']}
    - {name: before, listen: '192.0.2.1:2', to: '198.51.100.2:1'}
    - {name: gone, listen: '192.0.2.1:3', to: '198.51.100.2:1'})");
  const Config next = accepted(R"(
    spin: 1ms
    log: {level: debug}
    routes:
    - {name: after, listen: '192.0.2.1:2', to: '198.51.100.2:1'}
    - {name: new, listen: '192.0.2.1:4', to: '198.51.100.2:1'}
    - {name: kept, listen: '192.0.2.1:1', to: {address: '198.51.100.2:1', weight: 2}, allow: 192.0.2.0/24})");
  CHECK(describe_changes(to_yaml(next), next).empty());
  CHECK(describe_changes(to_yaml(old), next) ==
        std::vector<std::string>{"~ log.level: info -> debug",
                                 "~ spin: 200us -> 1ms (needs a restart)", "- route gone",
                                 "~ route after: name: before -> after", "+ route new",
                                 "- route kept: backend 198.51.100.3:1",
                                 "~ route kept: backend 198.51.100.2:1: weight: 1 -> 2",
                                 "~ route kept: allow: none -> [192.0.2.0/24]"});
}

TEST_CASE("a route's check is that of each backend without one of its own") {
  const Config config = accepted(R"(routes:
    - listen: 192.0.2.1:1
      check: {interval: 5s, fall: 1}
      to: ['198.51.100.2:1', {address: '198.51.100.3:1', check: off},
           {address: '198.51.100.4:1', check: true}, {address: '198.51.100.5:1', check: 500ms}])");
  const std::vector<Backend>& backends = config.routes.at(0).backends;
  CHECK(backends.at(0).check == Check{5s, 2, 1});
  CHECK(backends.at(1).check == Check{std::nullopt});
  CHECK(backends.at(2).check == Check{2s, 2, 3});
  CHECK(backends.at(3).check == Check{500ms});
  CHECK(accepted(to_yaml(config)) == config);
  CHECK_THAT(refusal(route_with({"check: 1ms"})), ContainsSubstring("from 100ms"));
  CHECK_THAT(refusal(route_with({"rise: 2"})), ContainsSubstring("belongs under check"));
  CHECK_THAT(refusal(route_with({"protocol: udp", "check: true"})),
             ContainsSubstring("no health check"));
}

TEST_CASE("--check takes a map, while braces in another flag stay text") {
  const std::vector<Flag> flags{{"--listen", "192.0.2.1:1"},
                                {"--to", "198.51.100.2:1"},
                                {"--check", "{interval: 5s, fall: 1}"},
                                {"--log-prefix", "{a: b}"}};
  const Config config = read(read_source("", flags));
  CHECK(config.routes.at(0).backends.at(0).check == Check{5s, 2, 1});
  CHECK(config.log.prefix == "{a: b}");
}

}  // namespace ibrelay::config::testing
