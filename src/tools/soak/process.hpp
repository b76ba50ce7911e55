#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/os/child.hpp"

namespace ibrelay::soak {

/// A child of the soak, which runs this program with other arguments. It has a process group of its
/// own, so that Ctrl-C reaches only the soak, and it is killed when the soak ends in any way.
class Process {
 public:
  /// `name` is for messages, such as "the relay".
  Process(std::string name, const std::vector<std::string>& arguments);
  ~Process();

  /// The path of this program.
  static const std::string& program();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] pid_t pid() const { return child_->pid(); }
  const std::optional<std::string>& exit_reason() { return child_->exit_reason(); }
  /// The socket for a peer's orders and reports.
  [[nodiscard]] int control() const { return control_.get(); }
  /// Returns the next whole line of the child's standard output and error, without waiting.
  std::optional<std::string> next_line();

 private:
  std::string name_;
  os::Descriptor output_;
  os::Descriptor control_;
  std::string unread_;
  std::optional<os::Child> child_;
};

/// The first step of a Process, in the child: it sets the process up, and executes `command`.
[[noreturn]] void become_child(std::vector<std::string> command);

}  // namespace ibrelay::soak
