// Matrix products of any size, strides and float type, cut into tile products.
#pragma once

#include <cstdint>

#include "core/math/activation.hpp"
#include "cpu/gemm/matrix.hpp"
#include "cpu/threads/parallel.hpp"

namespace serrate::cpu {

// The right-hand side is packed once for this many rows, so cutting a product here costs nothing.
inline constexpr int64_t kMatmulBlockRows = 528;

// out = activation(left * right + bias), summed in float32. Each matrix has a type of its own, except that float64
// is all or nothing and takes no activation. An element's bits depend on its own row and column alone.
struct Matmul {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Matrix left;    // [rows, depth]
  Matrix right;   // [depth, columns]
  Matrix out;     // [rows, columns]
  Matrix bias{};  // Optional [1, columns].
  Activation activation = Activation::kNone;
  bool right_in_panels = false;  // `right` is where pack_panels() wrote it, and its strides are not read.

  // The product that gives the output from this row and column on.
  Matmul part(int64_t row, int64_t most_rows, int64_t column, int64_t most_columns) const;
};

// Packs a right-hand side that many products will use, to panel_floats() floats. One call packs its rows from `first`
// up to `end`.
int64_t panel_floats(int64_t depth, int64_t columns);
void pack_panels(const Context& context, const Matrix& right, int64_t depth, int64_t columns, float* to, int64_t first,
                 int64_t end);

// Scratch for products of at most these sizes.
PerThread<float> plan_matmul(const Context& context, int64_t rows, int64_t columns, int64_t depth, Arena& arena);

// Runs on the calling thread, with that thread's scratch.
void matmul(const Matmul& product, float* scratch);

// Runs on all of the context's threads.
void matmul(const Context& context, const Matmul& product, const PerThread<float>& scratch);

}  // namespace serrate::cpu
