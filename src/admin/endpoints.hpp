#pragma once

#include <string>
#include <string_view>

#include "admin/service.hpp"

namespace ibrelay::admin {

struct Document {
  int status = 200;
  std::string body;
  std::string type = "text/plain; charset=utf-8";
};

/// What HTTP serves at a path. It only ever asks `service` for its status.
Document document_at(std::string_view path, Service& service);

}  // namespace ibrelay::admin
