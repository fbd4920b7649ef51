#pragma once

#include <cstdint>

#include "core/math/activation.hpp"

namespace serrate::cpu {

// Applies `activation` to `count` values in place.
void activate(Activation activation, float* values, int64_t count);

// Replaces each value, which must not be above 0, with its exponential.
void exponentiate(float* values, int64_t count);
void exponentiate(double* values, int64_t count);

}  // namespace serrate::cpu
