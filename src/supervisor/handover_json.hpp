#pragma once

#include "admin/protocol/service.hpp"
#include "control/handover.hpp"

// Serialises a Handover, which passes from one engine through the supervisor to the next.
namespace ibrelay::supervisor {

admin::Json to_json(const control::Handover& handover);
control::Handover handover_from(const admin::Json& json);

}  // namespace ibrelay::supervisor
