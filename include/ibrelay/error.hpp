#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace ibrelay {

/// A failed call. what() reads "call: cause; likely remedy".
class Error : public std::runtime_error {
 public:
  /// `code` is an errno value. Without a `remedy`, the usual one for this call and code is given.
  Error(std::string_view call, int code, std::string_view remedy = {});

  [[nodiscard]] int code() const noexcept { return code_; }

 private:
  int code_;
};

}  // namespace ibrelay
