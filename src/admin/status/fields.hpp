#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "admin/protocol/service.hpp"

namespace ibrelay::admin {

/// The type of a status field, which decides how the values of several engines are merged.
enum class FieldType : std::uint8_t {
  attribute,    ///< A name, setting or state. The current engine's value is shown.
  counter,      ///< A number that only grows. It is summed, including engines that have ended.
  counter_map,  ///< An object of counters, whose keys are not known in advance.
  gauge,        ///< A number that can fall. It is summed over the running engines.
  minimum,      ///< A number or null. The lowest among the running engines is shown.
  oldest,       ///< An object of `seconds` and `at`. The one with the most seconds is shown.
  object,       ///< An object whose fields are merged one by one.
  named_list,   ///< A list in which entries with the same `name` are merged.
  port_list,    ///< A list in which each `device` and `port` appears once.
  engine_list,  ///< A list whose entries belong to one engine. The lists are concatenated.
};

struct Field {
  std::string name;
  FieldType type = FieldType::attribute;
  /// The fields of an object, or of each entry of a list.
  std::vector<Field> fields;
};

using Fields = std::vector<Field>;

/// Receives the name, type and value of each field of one JSON object. It either writes the values
/// or records the declarations, so the code that writes a field is also its only declaration.
class FieldWriter {
 public:
  explicit FieldWriter(Json& object) : object_(&object) {}
  explicit FieldWriter(Fields& declarations) : declarations_(&declarations) {}

  void field(const std::string& name, FieldType type, Json value) {
    if (object_ != nullptr) {
      (*object_)[name] = std::move(value);
    } else {
      declarations_->push_back({name, type});
    }
  }
  void attribute(const std::string& name, Json value) {
    field(name, FieldType::attribute, std::move(value));
  }
  void counter(const std::string& name, std::uint64_t value) {
    field(name, FieldType::counter, value);
  }
  void gauge(const std::string& name, std::uint64_t value) { field(name, FieldType::gauge, value); }

  /// Whether to visit a field that is only sometimes present. Such a field is always declared.
  [[nodiscard]] bool includes(bool is_present) const { return is_present || object_ == nullptr; }

  /// Calls `write(FieldWriter)` for the fields of a nested object.
  void object(const std::string& name, const auto& write) {
    field(name, FieldType::object, Json::object());
    write(object_ != nullptr ? FieldWriter((*object_)[name])
                             : FieldWriter(declarations_->back().fields));
  }

  /// Calls `write(FieldWriter, item)` for the fields of each entry of a list.
  template <typename Item>
  void list(const std::string& name, FieldType type, const std::vector<Item>& items,
            const auto& write) {
    field(name, type, Json::array());
    if (object_ == nullptr) return write(FieldWriter(declarations_->back().fields), Item{});
    Json& entries = (*object_)[name];
    for (const Item& item : items) write(FieldWriter(entries.emplace_back()), item);
  }

 private:
  // Exactly one of these is set.
  Json* object_ = nullptr;
  Fields* declarations_ = nullptr;
};

/// The declarations of all the fields that to_status_json() can write.
const Fields& status_fields();

}  // namespace ibrelay::admin
