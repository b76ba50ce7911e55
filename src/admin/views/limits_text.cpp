#include "admin/views/limits_text.hpp"

#include "admin/views/table.hpp"
#include "config/client_limits.hpp"

namespace ibrelay::admin {

std::string limits_text(std::span<const control::RuntimeLimit> limits) {
  const auto bandwidth = config::client_bandwidth_syntax();
  const auto rate = config::client_rate_syntax();
  Table table({"LIMITED CLIENT", "ROUTE", ">MAX BANDWIDTH", ">MAX RATE"});
  for (const control::RuntimeLimit& limit : limits) {
    table.add({format_selector(limit.clients), limit.route.empty() ? "(all)" : limit.route,
               limit.max_bandwidth ? bandwidth.format(*limit.max_bandwidth) : "",
               limit.max_rate ? rate.format(*limit.max_rate) : ""});
  }
  return table.text();
}

}  // namespace ibrelay::admin
