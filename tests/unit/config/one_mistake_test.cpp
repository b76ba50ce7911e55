// One mistake must give one message, and that message must be about the mistake.

#include <filesystem>
#include <functional>
#include <regex>

#include "config/node.hpp"
#include "support.hpp"
#include "support/catch.hpp"

namespace ibrelay::config::testing {
namespace {

/// Routes in which each value matters to a check of some other value.
constexpr std::string_view interdependent_routes = R"(
routes:
  - protocol: nfs
    listen: 192.0.2.1
    allow: [192.0.2.0/28, 192.0.2.16/28]
    deny: [192.0.2.16/28]
    source: [{clients: 192.0.2.0/28, address: 198.51.100.16/28}]
    nfs3: true
    callbacks_from: 192.0.2.1
    to: 198.51.100.2
  - protocol: nfs
    listen: 192.0.2.200
    allow: [192.0.2.16/28]
    to: {address: 198.51.100.2, source: 198.51.100.1}
  - protocol: nvme-of
    listen: 192.0.2.1
    allow: [192.0.2.0/24]
    staging_size: 32KiB
    max_io_size: 16KiB
    source: 2001:db8::1
    to:
      - {name: a, address: 198.51.100.2, source: 198.51.100.1, subsystems: [nqn.a]}
      - {name: b, address: 198.51.100.2, source: 198.51.100.1, subsystems: [nqn.b], backup: true}
  - protocol: udp
    listen: 0.0.0.0:1111
    to: 198.51.100.2:111
    allow: [192.0.2.0/28]
    source: [{clients: 192.0.2.0/28, address: 198.51.100.16/28}]
    rewrite_rpcbind: true
    callbacks_from: 192.0.2.1
)";

/// Those routes, and the examples.
std::vector<std::string> valid_files() {
  std::vector<std::string> files{std::string(interdependent_routes)};
  for (const auto& entry : std::filesystem::directory_iterator(IBRELAY_SOURCE_DIR "/config")) {
    if (entry.path().extension() != ".yaml") continue;
    files.push_back(std::regex_replace(read_source(entry.path()).text,
                                       std::regex("/etc/ibrelay/tunnel.key"), key_file_with()));
  }
  return files;
}

void visit_below(Node& node, const std::function<void(Node&)>& visit) {
  for (Node& child : node.children) {
    visit(child);
    visit_below(child, visit);
  }
}

/// Sets one member of a node of `root` for a moment, and expects one message, which has `part`.
void check_mistake(const Node& root, std::string& member, const std::string& mistake,
                   const std::string& part) {
  const std::string right = std::exchange(member, mistake);
  const std::string yaml = emit_yaml(root);
  member = right;
  CAPTURE(yaml);
  CHECK_THAT(refusal(yaml), ContainsSubstring(part) && !ContainsSubstring("\n"));
}

TEST_CASE("any one bad value or misspelt key gives one message") {
  for (const std::string& file : valid_files()) {
    REQUIRE(refusal(file) == "accepted");
    Problems problems;
    Node root = parse_yaml(file, {.file = "relay.yaml"}, problems);
    std::erase_if(root.children, [](const Node& each) { return each.key.starts_with("x-"); });
    visit_below(root, [&](Node& node) {
      if (node.kind == Node::Kind::scalar) check_mistake(root, node.text, "x,\x01", "\"x,\\x01\"");
      if (!node.key.empty()) check_mistake(root, node.key, node.key + 'q', "q: unknown key");
    });
  }
}

TEST_CASE("a route whose protocol is in doubt is asked for no key of the default protocol") {
  const std::string rest = "between: [192.0.2.1, 198.51.100.1], allow: 192.0.2.0/24}]";
  CHECK_THAT(refusal("routes: [{protocol: tunel, " + rest),
             StartsWith("relay.yaml:1: protocol: \"tunel\" is not") && !ContainsSubstring("\n"));
  CHECK(refusal("routes: [{protocol:tunnel, " + rest) ==
        "relay.yaml:1: protocol:tunnel: unknown key; write \"key: value\", with a space after the "
        "colon");
  CHECK(refusal("routes: [{" + rest) ==
        "relay.yaml:1: between: means nothing for protocol messages; remove it, or use protocol "
        "tunnel");
}

TEST_CASE("a bad value hides neither a missing key nor a clash") {
  CHECK_THAT(refusal(route_with({"protocol: iser", "keepalive: 0"}) +
                     "  - {listen: '192.0.2.1:7471', to: 'b:1'}"),
             ContainsSubstring("keepalive: ") && ContainsSubstring("allow: missing") &&
                 ContainsSubstring("clashes with"));
}

TEST_CASE("a file of a folder that cannot be read does not make its routes seem missing") {
  const Source folder{.path = "folder", .files = {{"a.yaml", "- listen: a:1"}}};
  CHECK_THAT(complaint_of([&] { read(folder); }),
             ContainsSubstring("not a list") && !ContainsSubstring("\n"));
}

}  // namespace
}  // namespace ibrelay::config::testing
