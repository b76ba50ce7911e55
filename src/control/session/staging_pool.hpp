#pragma once

#include <list>

#include "control/session/staging_borrower.hpp"

namespace ibrelay::control {

/// Shares out the memory that admission has left as staging. Each route's connections are served
/// in the order of their asking, and take turns while any waits. None waits for ever, because the
/// Budget keeps room for each route's largest loan, and a loan that is demanded back is returned or
/// costs its connection.
class StagingPool {
 public:
  /// How long a loan is safe from recall, and how often loans are reviewed.
  static constexpr os::Duration turn = std::chrono::milliseconds(50);

  StagingPool(os::Timers& timers, const Admission& admission)
      : admission_(admission), timer_(timers) {}

  void join(StagingBorrower& borrower);
  void leave(StagingBorrower& borrower);
  /// Grants what there is room for.
  void serve();

 private:
  /// The borrowers of one route.
  struct Line {
    const Route* route;
    std::vector<StagingBorrower*> waiting;
    std::vector<StagingBorrower*> holding;
  };

  [[nodiscard]] StagingBorrower::Outlook outlook_of(const Line& line, const Budget& budget) const;
  void review();

  const Admission& admission_;
  std::list<Line> lines_;
  std::size_t borrowers_ = 0;
  os::Timer timer_;
};

}  // namespace ibrelay::control
