#pragma once

#include <cstdint>

#include "core/activation.hpp"

namespace serrate::cpu {

// Applies `activation` to `count` values in place.
void activate(Activation activation, float* values, int64_t count);

}  // namespace serrate::cpu
