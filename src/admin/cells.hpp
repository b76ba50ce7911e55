#pragma once

#include <cstdint>
#include <string>

#include "admin/service.hpp"

// Values as the tables of `ibrelay status` show them.
namespace ibrelay::admin {

std::string as_count(double count);
std::string as_size(double bytes);
std::string as_bit_rate(double bytes_per_second);
std::string as_age(std::uint64_t seconds);
std::string as_time(double microseconds);
/// The value of a key that must be there.
std::string cell(const Json& entry, const char* key);
/// "denied 2, draining 1", without those at zero.
std::string as_tally(const Json& counts);

}  // namespace ibrelay::admin
