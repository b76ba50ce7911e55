#pragma once

#include "fabric/fabric.hpp"

namespace ibrelay::verbs_cases {

/// The fabric under the present Pair, and its one device.
model::Fabric& fabric();
model::Device& model_device();

}  // namespace ibrelay::verbs_cases
