#include <fmt/format.h>
#include <yaml-cpp/anchor.h>
#include <yaml-cpp/emitter.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "config/node.hpp"
#include "config/text.hpp"
#include "config/units.hpp"

namespace ibrelay::config {
namespace {

/// Stray "---" lines make empty documents, and a stray comma makes yaml-cpp produce them endlessly.
constexpr int max_documents = 4;

/// Builds the tree from the parser's events. YAML::Load would hide duplicate keys, ignore merge
/// keys and put no bound on aliases.
class TreeBuilder final : public YAML::EventHandler {
 public:
  TreeBuilder(Origin source, Problems& problems)
      : source_(std::move(source)), problems_(problems) {}

  Node take_root() {
    for (Node& child : root_.children) {
      const auto anchor = top_level_anchors_.find(child.key);
      child.aliased = anchor != top_level_anchors_.end() && used_.contains(anchor->second);
    }
    return std::move(root_);
  }

  [[noreturn]] void refuse_syntax(const YAML::Exception& error) const {
    const std::string cause = is_printable(error.msg) ? error.msg : quote(error.msg);
    std::string_view remedy =
        "check the indentation (spaces, not tabs), the plain space after each colon, and quotes";
    if (error.mark.line == last_bracket_line_) {
      remedy = "check the brackets, and put an IPv6 address in quotes: \"[2001:db8::1]:7471\"";
    } else if (error.msg.starts_with(YAML::ErrorMsg::UNKNOWN_ANCHOR)) {
      remedy = "define it further up, or quote a value that starts with *";
    }
    refuse(origin_at(error.mark), fmt::format("not valid YAML ({}); {}", cause, remedy));
  }

  void OnDocumentStart(const YAML::Mark& mark) override {
    if (++documents_ > max_documents || (documents_ > 1 && mark.pos == document_start_)) {
      refuse(origin_at(mark), "not one YAML document; remove the stray \"---\" or \",\"");
    }
    document_start_ = mark.pos;
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add_leaf({.origin = origin_at(mark)}, anchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& value) override {
    add_leaf({.kind = Node::Kind::scalar, .text = value, .origin = origin_at(mark)}, anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end())
      refuse(origin_at(mark), "an alias cannot be inside its own anchor");
    used_.insert(anchor);
    charge_copy(found->second, open_.size(), origin_at(mark));
    Node copy = found->second;
    copy.origin = origin_at(mark);
    attach(std::move(copy), YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value style) override {
    if (style == YAML::EmitterStyle::Flow) last_bracket_line_ = mark.line;
    open(Node::Kind::list, mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Node::Kind::map, mark, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    Node node;
    YAML::anchor_t anchor = YAML::NullAnchor;
    /// In a map, the key that awaits its value.
    std::optional<Node> key;
    std::map<std::string, int> key_lines;
    std::vector<Node> merges;
  };

  /// In messages, a list's item is named by the list's key, and a flag's value by the flag.
  [[nodiscard]] Origin origin_at(const YAML::Mark& mark) const {
    Origin origin = source_;
    if (origin.file.empty()) return origin;
    origin.line = mark.line + 1;
    for (const Open& level : open_) {
      if (level.key) origin.key = level.key->text.substr(0, 80);
    }
    return origin;
  }

  void charge(const Node& node, std::size_t depth, const Origin& origin) {
    if (depth > max_depth) {
      refuse(origin, fmt::format("nested more than {} levels deep", max_depth));
    }
    text_size_ += node.text.size() + node.key.size();
    nodes_ += node.key.empty() ? 1U : 2U;
    if (nodes_ > max_nodes || text_size_ > max_file_size) {
      refuse(origin, fmt::format("too large: the limit is {} keys and values and {} of text, "
                                 "with aliases expanded",
                                 max_nodes, format_size(max_file_size)));
    }
  }

  void charge_copy(const Node& node, std::size_t depth, const Origin& origin) {
    charge(node, depth, origin);
    if (++copied_nodes_ > max_copied_nodes) {
      refuse(origin, fmt::format("too large with aliases expanded: they may repeat {} values",
                                 max_copied_nodes));
    }
    for (const Node& child : node.children) charge_copy(child, depth + 1, origin);
  }

  void add_leaf(Node node, YAML::anchor_t anchor) {
    charge(node, open_.size(), node.origin);
    attach(std::move(node), anchor);
  }

  void open(Node::Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    Node node{.kind = kind, .origin = origin_at(mark)};
    charge(node, open_.size(), node.origin);
    open_.push_back({.node = std::move(node), .anchor = anchor});
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    for (Node& source : done.merges) merge(source, done);
    attach(std::move(done.node), done.anchor);
  }

  /// The map's own keys win over merged ones, and an earlier source over a later.
  void merge(Node& source, Open& into) {
    if (source.kind == Node::Kind::list) {
      for (Node& item : source.children) merge(item, into);
    } else if (source.kind != Node::Kind::map) {
      problems_.add(source.origin, "only keys can be merged; write <<: *anchor");
    } else {
      for (Node& child : source.children) {
        if (into.key_lines.emplace(child.key, child.origin.line).second) {
          into.node.children.push_back(std::move(child));
        }
      }
    }
  }

  void attach(Node node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    if (open_.empty()) {
      set_root(std::move(node));
      return;
    }
    Open& parent = open_.back();
    if (parent.node.kind == Node::Kind::list) {
      parent.node.children.push_back(std::move(node));
    } else if (!parent.key) {
      parent.key = std::move(node);
    } else {
      if (open_.size() == 1) top_level_anchors_[parent.key->text] = anchor;
      add_entry(parent, *parent.key, std::move(node));
      parent.key.reset();
    }
  }

  void add_entry(Open& map, const Node& key, Node value) {
    value.key = key.text;
    value.origin.line = key.origin.line;
    if (key.kind != Node::Kind::scalar) {
      problems_.add(key.origin,
                    "a key must be a word; put a value that has brackets or braces in quotes");
    } else if (key.text == "<<") {
      map.merges.push_back(std::move(value));
    } else if (const auto [first, fresh] = map.key_lines.emplace(key.text, key.origin.line);
               fresh) {
      map.node.children.push_back(std::move(value));
    } else {
      problems_.add(value.origin,
                    fmt::format("duplicate key, first given on line {}; keep one", first->second));
    }
  }

  void set_root(Node node) {
    if (node.kind == Node::Kind::empty) return;
    if (root_.kind != Node::Kind::empty) {
      refuse(node.origin, "a second YAML document starts here; join the two into one");
    }
    root_ = std::move(node);
  }

  Origin source_;
  Problems& problems_;
  Node root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  std::set<YAML::anchor_t> used_;
  std::map<std::string, YAML::anchor_t> top_level_anchors_;
  std::size_t nodes_ = 0;
  std::size_t copied_nodes_ = 0;
  std::size_t text_size_ = 0;
  int documents_ = 0;
  int document_start_ = 0;
  int last_bracket_line_ = -2;
};

void emit_node(YAML::Emitter& out, const Node& node) {
  const auto is_scalar = [](const Node& child) { return child.kind == Node::Kind::scalar; };
  if (node.kind == Node::Kind::map) {
    out << YAML::BeginMap;
    for (const Node& child : node.children) {
      out << YAML::Key << child.key << YAML::Value;
      emit_node(out, child);
    }
    out << YAML::EndMap;
  } else if (node.kind == Node::Kind::list) {
    if (std::ranges::all_of(node.children, is_scalar)) out << YAML::Flow;
    out << YAML::BeginSeq;
    for (const Node& child : node.children) emit_node(out, child);
    out << YAML::EndSeq;
  } else {
    out << node.text;
  }
}

}  // namespace

Node parse_yaml(std::string_view yaml, const Origin& source, Problems& problems) {
  if (yaml.size() > max_file_size) {
    refuse(source, fmt::format("larger than {}, the limit for a configuration",
                               format_size(max_file_size)));
  }
  TreeBuilder builder(source, problems);
  try {
    std::istringstream stream{std::string(yaml)};
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    builder.refuse_syntax(error);
  }
  return builder.take_root();
}

std::string emit_yaml(const Node& root) {
  YAML::Emitter out;
  emit_node(out, root);
  return std::string(out.c_str()) + '\n';
}

}  // namespace ibrelay::config
