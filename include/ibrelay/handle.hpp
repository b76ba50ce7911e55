#pragma once

#include <cerrno>
#include <memory>
#include <string_view>

#include "ibrelay/error.hpp"

namespace ibrelay {

/// The move-only owner of one verbs or rdma_cm object. get() and -> reach the raw handle.
template <typename Object, auto destroy>
class Handle {
 public:
  Handle() = default;

  [[nodiscard]] Object* get() const noexcept { return object_.get(); }
  Object* operator->() const noexcept { return object_.get(); }
  explicit operator bool() const noexcept { return object_ != nullptr; }

 protected:
  /// Takes the result of `call`, which is null with errno set if it failed.
  Handle(Object* object, std::string_view call) : object_(object) {
    if (object == nullptr) throw Error(call, errno);
  }

 private:
  struct Destroy {
    void operator()(Object* object) const noexcept { destroy(object); }
  };
  std::unique_ptr<Object, Destroy> object_;
};

}  // namespace ibrelay
