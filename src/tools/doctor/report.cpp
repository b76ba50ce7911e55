#include "tools/doctor/report.hpp"

#include <fmt/format.h>

#include <algorithm>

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

std::size_t Report::count(Verdict verdict) const {
  return static_cast<std::size_t>(std::ranges::count(findings_, verdict, &Finding::verdict));
}

std::string Report::to_string() const {
  std::string text;
  for (const Finding& finding : findings_) {
    text += fmt::format("{:8} {}: {}\n", label_of(finding.verdict), finding.subject, finding.text);
    if (!finding.fix.empty()) text += fmt::format("{:8} fix: {}\n", "", finding.fix);
  }
  return text + fmt::format("\n{}, {}\n", counted(count(Verdict::problem), "problem"),
                            counted(count(Verdict::warning), "warning"));
}

}  // namespace ibrelay::doctor
