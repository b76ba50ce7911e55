#pragma once

#include <cstddef>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "config/config.hpp"

namespace ibrelay::config {

/// A bad configuration. what() has a line for each problem: "FILE:LINE: KEY: what is wrong".
class Invalid : public std::runtime_error {
 public:
  explicit Invalid(const std::string& lines) : std::runtime_error(lines) {}
};

/// What is wrong with one value. The code that catches it adds the file and the line.
class BadValue : public std::runtime_error {
 public:
  explicit BadValue(const std::string& text) : std::runtime_error(text) {}
};

/// Collects problems, so that all are reported together.
class Problems {
 public:
  static constexpr std::size_t max_listed = 100;

  void add(const Origin& origin, std::string_view text);

  /// Runs `step`, and records the BadValue that it may throw. Returns whether it succeeded.
  template <typename Step>
  bool attempt(const Origin& origin, const Step& step) {
    try {
      step();
      return true;
    } catch (const BadValue& error) {
      add(origin, error.what());
      return false;
    }
  }

  /// How often add() has been called.
  [[nodiscard]] std::size_t count() const { return count_; }
  /// If there is any problem, throws Invalid with all of them, in the order of the file.
  void throw_if_any() const;

 private:
  struct Entry {
    /// The file and the line.
    std::pair<std::string, int> place;
    std::string text;
  };

  std::vector<Entry> entries_;
  /// The lines listed so far. A mistake in an anchor is found again for each alias, but is listed
  /// once.
  std::set<std::string> seen_;
  std::size_t count_ = 0;
  bool overflowed_ = false;
};

/// Throws Invalid at once, for a problem after which nothing more can be read.
[[noreturn]] void refuse(const Origin& origin, std::string_view text);

}  // namespace ibrelay::config
