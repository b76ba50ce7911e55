#pragma once

#include <cstddef>
#include <span>

namespace ibrelay::pretend_card {

/// Answers one command that was written to a device file. Returns false if it is unknown.
bool answer_command(std::span<const std::byte> bytes);

}  // namespace ibrelay::pretend_card
