#pragma once

#include "fabric/state.hpp"

namespace ibrelay::model {

/// Opens every library function: takes the lock, and perhaps lets the world move on first.
class Call {
 public:
  explicit Call(const char* name);
  ~Call();

  /// Whether `object` is alive. It is a violation if not.
  bool accepts(const Object& object) const;
  /// Why this call on `object` fails, as an errno value; zero if it may go on.
  [[nodiscard]] int refusal(const Object& object, const ibv_qp* qp = nullptr) const;
  /// Whether the test wants this call to fail.
  [[nodiscard]] bool intercepted(const Host& host, const ibv_qp* qp = nullptr) const;
  /// Retires `object`, unless a real library would refuse or hang. Returns an errno value.
  int destroy(Object& object) const;
  /// Records a violation, and returns `code`.
  int misuse(const std::string& what, int code = EINVAL) const;

 private:
  Lock lock_;
  State& fabric_ = state();
  const char* name_;
};

/// How verbs that return a pointer fail, and how rdma_cm's calls end.
inline std::nullptr_t no_object(int code) {
  errno = code;
  return nullptr;
}

inline int cm_result(int code) {
  if (code == 0) return 0;
  errno = code;
  return -1;
}

}  // namespace ibrelay::model
