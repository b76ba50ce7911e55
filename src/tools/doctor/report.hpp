#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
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
  /// What the finding is about, such as a port or several routes.
  std::vector<std::string> subjects;
  std::string text;
  /// Shell commands, one to a line. Words in capitals are for the operator to fill in.
  std::string fix;
};

class Report {
 public:
  void ok(const std::string& subject, const std::string& text) {
    add(Verdict::ok, subject, text, "");
  }
  void warning(const std::string& subject, const std::string& text, const std::string& fix) {
    add(Verdict::warning, subject, text, fix);
  }
  void problem(const std::string& subject, const std::string& text, const std::string& fix) {
    add(Verdict::problem, subject, text, fix);
  }
  /// A warning or a problem that is already listed only gains a subject.
  void add(Verdict verdict, const std::string& subject, const std::string& text,
           const std::string& fix);
  /// Adds a text that is too long for a fix, such as a file.
  void attach(std::string text) { attachments_.push_back(std::move(text)); }

  [[nodiscard]] const std::vector<Finding>& findings() const { return findings_; }
  [[nodiscard]] std::size_t count(Verdict verdict) const;
  /// A line for each finding and each fix, then the attachments and the totals.
  [[nodiscard]] std::string to_string() const;

 private:
  std::vector<Finding> findings_;
  /// The index of each finding, by its text and its fix. One that is ok has its subject for a fix.
  std::map<std::pair<std::string, std::string>, std::size_t> places_;
  std::vector<std::string> attachments_;
};

/// Joins the first few items, and says how many more there are.
std::string list_briefly(const std::vector<std::string>& items);

}  // namespace ibrelay::doctor
