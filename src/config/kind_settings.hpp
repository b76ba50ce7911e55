#pragma once

#include <any>
#include <utility>

namespace ibrelay::config {

/// A variant of the settings that belong to one kind of route. Its alternatives are not listed, so
/// that a new kind needs no edit here.
class KindSettings {
 public:
  KindSettings() = default;
  template <typename Settings>
  static KindSettings of(Settings settings) {
    KindSettings made;
    made.value_ = std::move(settings);
    made.equal_ = [](const KindSettings& one, const KindSettings& other) {
      return one.as<Settings>() == other.as<Settings>();
    };
    return made;
  }

  /// Throws std::bad_any_cast if the settings are another kind's.
  template <typename Settings>
  [[nodiscard]] Settings& as() {
    return std::any_cast<Settings&>(value_);
  }
  template <typename Settings>
  [[nodiscard]] const Settings& as() const {
    return std::any_cast<const Settings&>(value_);
  }

  bool operator==(const KindSettings& other) const {
    return value_.type() == other.value_.type() && (equal_ == nullptr || equal_(*this, other));
  }

 private:
  std::any value_;
  bool (*equal_)(const KindSettings&, const KindSettings&) = nullptr;
};

}  // namespace ibrelay::config
