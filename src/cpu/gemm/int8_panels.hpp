// int8 products by the instructions that add four products of bytes to each lane: AVX-512 VNNI, or Arm's sdot.
#pragma once

#include "core/context.hpp"
#include "core/problems/linear.hpp"
#include "cpu/gemm/dot_products.hpp"

namespace serrate::cpu {

// Whether such instructions are in use. The rest needs them.
bool has_int8_panels();

// As add_int8_products().
void add_panel_products(Int8Rows left, Int8Rows right, int64_t depth, uint32_t* sums, int64_t stride);

// Four vectors, with a column in each lane.
#ifdef __aarch64__
inline constexpr int64_t kInt8PanelColumns = 16;
#else
inline constexpr int64_t kInt8PanelColumns = 64;
#endif

// Packs a weight that many products will use, to int8_panel_bytes() bytes. It may come in slices of whole panels.
inline int64_t int8_panel_bytes(int64_t depth, int64_t columns) {
  return round_up<int64_t>(depth, 4) * round_up(columns, kInt8PanelColumns);
}
void pack_int8_panels(Int8Rows weight, int64_t depth, void* to);
// A quantised product with such a weight. The rows of x are contiguous.
void multiply_int8_panels(const Context& context, const LinearProblem& problem);

}  // namespace serrate::cpu
