#include "tools/doctor/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <sstream>

namespace ibrelay::doctor {
namespace {

std::string_view label_of(Verdict verdict) {
  switch (verdict) {
    case Verdict::ok: return "ok";
    case Verdict::warning: return "warning";
    case Verdict::problem: break;
  }
  return "PROBLEM";
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace

std::string list_briefly(const std::vector<std::string>& items) {
  constexpr std::size_t most_named = 4;
  const std::span named(items.data(), std::min(items.size(), most_named));
  const std::string text = fmt::format("{}", fmt::join(named, ", "));
  return items.size() > most_named ? fmt::format("{} and {} more", text, items.size() - most_named)
                                   : text;
}

void Report::add(Verdict verdict, const std::string& subject, const std::string& text,
                 const std::string& fix) {
  const auto [place, is_new] =
      places_.try_emplace({text, verdict == Verdict::ok ? subject : fix}, findings_.size());
  if (is_new) findings_.push_back({verdict, {}, text, fix});
  std::vector<std::string>& subjects = findings_[place->second].subjects;
  if (std::ranges::count(subjects, subject) == 0) subjects.push_back(subject);
}

std::size_t Report::count(Verdict verdict) const {
  return static_cast<std::size_t>(std::ranges::count(findings_, verdict, &Finding::verdict));
}

std::string Report::to_string() const {
  std::string text;
  for (const Finding& finding : findings_) {
    text += fmt::format("{:8} {}: {}\n", label_of(finding.verdict), list_briefly(finding.subjects),
                        finding.text);
    std::istringstream commands(finding.fix);
    for (std::string command; std::getline(commands, command);) {
      text += fmt::format("{:8} fix: {}\n", "", command);
    }
  }
  for (const std::string& attachment : attachments_) text += '\n' + attachment;
  return text + fmt::format("\n{}, {}\n", counted(count(Verdict::problem), "problem"),
                            counted(count(Verdict::warning), "warning"));
}

}  // namespace ibrelay::doctor
