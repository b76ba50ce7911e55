#pragma once

#include <sys/types.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "os/descriptor.hpp"

namespace ibrelay::os {

/// A process of ours. It is killed if it still runs when this is destroyed.
class Child {
 public:
  static constexpr int first_inherited = 3;
  static constexpr std::string_view success = "exit status 0";

  /// Runs the open file `program`. It finds `inherited` numbered from first_inherited.
  Child(const Descriptor& program, std::vector<std::string> arguments,
        std::initializer_list<int> inherited);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { kill(); }

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// How it ended, in words. Absent while it runs.
  const std::optional<std::string>& ending();
  /// Ends it now, unless it has ended, and waits for that.
  void kill();

 private:
  void wait(int options);

  pid_t pid_ = 0;
  std::optional<std::string> ending_;
};

/// The path by which this program was started, with its symbolic links still in it.
std::string program_path();

std::pair<Descriptor, Descriptor> socket_pair(int type);

}  // namespace ibrelay::os
