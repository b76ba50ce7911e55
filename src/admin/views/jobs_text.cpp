#include "admin/views/jobs_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "admin/views/cells.hpp"
#include "admin/views/delta.hpp"
#include "admin/views/table.hpp"

namespace ibrelay::admin {
namespace {

/// A job, a host or a process, or at the root all jobs. A process has a link to each route and
/// engine that it uses, and those are summed.
struct Group {
  void add(const Delta& link, const std::string& process) {
    processes.insert(process);
    if (link.now->at("state") != "linked") states.insert(cell(*link.now, "state"));
    load.connections += link.now->value("pairs", 0.0);
    load.messages += link.rate("/messages_in") + link.rate("/messages_out");
    load.bytes_in += link.rate("/bytes_in");
    load.bytes_out += link.rate("/bytes_out");
  }

  std::set<std::string> processes;
  std::set<std::string> states;
  Load load;
  std::map<std::string, Group> members;
  /// The members that are shown, busiest first.
  std::vector<std::pair<std::string, Group*>> shown;
};

Group group_links(const std::vector<Delta>& links, const RankingFilter& filter) {
  Group all;
  for (const Delta& link : links) {
    const Json& entry = *link.now;
    if (!filter.passes(entry, {"job", "host", "address", "program", "route"})) continue;
    const std::string host = cell(entry, entry.at("host") != "" ? "host" : "address");
    const std::string process = fmt::format("{}[{}]", cell(entry, "program"), cell(entry, "pid"));
    const std::string place = fmt::format("{}/{}", host, process);
    Group* group = &all;
    for (const std::string& name : {cell(entry, "job"), host, process}) {
      group = &group->members[name];
      group->add(link, place);
    }
  }
  return all;
}

/// Fills in `shown` level by level, until the rows run out. Returns how many rows are left out.
std::size_t choose_rows(Group& all, const Ranking& ranking) {
  std::size_t rows = 0;
  for (std::deque<Group*> waiting{&all}; !waiting.empty(); waiting.pop_front()) {
    Group& group = *waiting.front();
    for (auto& [name, member] : group.members) group.shown.emplace_back(name, &member);
    std::ranges::stable_sort(group.shown, std::greater(), [&](const auto& each) {
      return each.second->load.score(ranking.order);
    });
    for (const auto& [name, member] : group.shown) waiting.push_back(member);
    const std::size_t room = ranking.max_rows - std::min(rows, ranking.max_rows);
    rows += group.shown.size();
    group.shown.resize(std::min(group.shown.size(), room));
  }
  return rows - std::min(rows, ranking.max_rows);
}

void add_rows(const Group& group, std::size_t depth, Table& table) {
  constexpr std::size_t process_depth = 2;
  for (const auto& [name, member] : group.shown) {
    const Load& load = member->load;
    std::vector<std::string> row{
        "",
        "",
        "",
        depth < process_depth ? std::to_string(member->processes.size()) : "",
        fmt::format("{}", load.connections),
        as_bit_rate(load.bytes_in),
        as_bit_rate(load.bytes_out),
        as_count(load.messages),
        fmt::format("{}", fmt::join(member->states, ", "))};
    row[depth] = name;
    table.add(std::move(row));
    add_rows(*member, depth + 1, table);
  }
}

}  // namespace

std::string jobs_text(const Json& now, const Json& before, const Ranking& ranking) {
  Group all = group_links(deltas_in("processes", now, before), RankingFilter(ranking.filter));
  const std::size_t hidden = choose_rows(all, ranking);
  Table table({"JOB", "HOST", "PROCESS", ">PROCESSES", ">QPS", ">SENDING", ">RECEIVING", ">MSG/S",
               "STATE"});
  add_rows(all, 0, table);
  if (hidden == 0) return table.text();
  return table.text() +
         fmt::format("and {} more; ibrelay status --by job --all lists them\n", hidden);
}

}  // namespace ibrelay::admin
