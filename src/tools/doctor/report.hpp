#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace ibrelay::doctor {

enum class Verdict : std::uint8_t {
  ok,
  warning,  ///< The relay may be slower than it could be, or fail in some set-ups.
  problem,  ///< The relay cannot do its job.
};

struct Finding {
  Verdict verdict = Verdict::ok;
  std::string subject;
  std::string text;
  /// A shell command. Words in capitals are for the operator to fill in.
  std::string fix;
};

class Report {
 public:
  void ok(const std::string& subject, const std::string& text) {
    findings_.push_back({Verdict::ok, subject, text});
  }
  void warning(const std::string& subject, const std::string& text, const std::string& fix) {
    findings_.push_back({Verdict::warning, subject, text, fix});
  }
  void problem(const std::string& subject, const std::string& text, const std::string& fix) {
    findings_.push_back({Verdict::problem, subject, text, fix});
  }
  void add(Finding finding) { findings_.push_back(std::move(finding)); }

  [[nodiscard]] const std::vector<Finding>& findings() const { return findings_; }
  [[nodiscard]] std::size_t count(Verdict verdict) const;
  /// A line for each finding and each fix, then the totals.
  [[nodiscard]] std::string to_string() const;

 private:
  std::vector<Finding> findings_;
};

}  // namespace ibrelay::doctor
