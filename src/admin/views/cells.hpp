#pragma once

#include <cstdint>
#include <string>

#include "admin/protocol/service.hpp"

// Values as the tables of `ibrelay status` show them.
namespace ibrelay::admin {

std::string as_count(double count);
std::string as_size(double bytes);
std::string as_bit_rate(double bytes_per_second);
std::string as_age(std::uint64_t seconds);
std::string as_time(double microseconds);
/// The value of `key` as text, or "-" for null. Throws if the key is missing.
std::string cell(const Json& entry, const char* key);
/// An entry's `slow_side` in capitals, or "-" if nothing is slow.
std::string slow_side_cell(const Json& entry);
/// Lists the counters that are not zero, as in "denied 2, draining 1".
std::string as_tally(const Json& counts);

}  // namespace ibrelay::admin
