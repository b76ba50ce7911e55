#pragma once

#include <set>

namespace ibrelay::kinds::tunnel {

/// Calls `act` for each session that uses a link or a companion. A call may make any of them leave
/// the set, and those are then skipped.
template <typename User>
void for_each_user(const std::set<User*>& users, const auto& act) {
  for (User* user : std::set(users)) {
    if (users.contains(user)) act(*user);
  }
}

}  // namespace ibrelay::kinds::tunnel
