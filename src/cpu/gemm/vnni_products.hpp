#pragma once

#include "core/context.hpp"
#include "core/problems/linear.hpp"
#include "cpu/gemm/dot_products.hpp"

namespace serrate::cpu {

// Whether AVX-512 VNNI is in use. The rest needs it.
bool has_vnni();

// As add_int8_products().
void add_vnni_products(Int8Rows left, Int8Rows right, int64_t depth, uint32_t* sums, int64_t stride);

// Packs a weight that many products will use, to int8_panel_bytes() bytes. It may come in slices of whole panels.
inline constexpr int64_t kInt8PanelColumns = 64;
inline int64_t int8_panel_bytes(int64_t depth, int64_t columns) {
  return round_up<int64_t>(depth, 4) * round_up(columns, kInt8PanelColumns);
}
void pack_int8_panels(Int8Rows weight, int64_t depth, void* to);
// A quantised product with such a weight. The rows of x are contiguous.
void multiply_int8_panels(const Context& context, const LinearProblem& problem);

}  // namespace serrate::cpu
