// The exact product of int8 rows.
#pragma once

#include <cstdint>

namespace serrate::cpu {

struct Int8Rows {
  const int8_t* data = nullptr;
  int64_t count = 0;
  int64_t stride = 0;
};

// Adds the dot product of left's row i and right's row j to sums[i * stride + j], modulo 2^32.
void add_int8_products(Int8Rows left, Int8Rows right, int64_t depth, uint32_t* sums, int64_t stride);

}  // namespace serrate::cpu
