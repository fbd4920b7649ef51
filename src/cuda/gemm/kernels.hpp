// This library's own kernels for dense products.
#pragma once

#include "core/context.hpp"
#include "core/problems/fused_product.hpp"
#include "cuda/gemm/tiling.hpp"
#include "cuda/ptx/packet.hpp"

namespace serrate::cuda {

// The products read their operands in packets: rows are contiguous, and both the depth and the distance between rows
// are whole packets. The depth is not 0.
inline bool starts_on_packets(const LinearProblem& problem) {
  return (reinterpret_cast<uintptr_t>(problem.x.data) | reinterpret_cast<uintptr_t>(problem.weight.data)) %
             kPacketBytes ==
         0;
}

// A product may be left as float32 terms, one for each part of the depth, for the next kernel to add up. The problem's
// output is then the first of them, and it has no bias or activation.
struct ProductParts {
  static constexpr int32_t kMost = 4;
  int32_t count = 1;  // A power of two.
  int32_t rows = 0;   // From one to the next: whole tiles.
  float* data = nullptr;
};

// These two also need starts_on_packets(). They take every type but float32.
void multiply_few_rows(const Launch& launch, const FusedProduct& fused, const ProductParts& parts = {});
void multiply_wgmma_tiles(const Launch& launch, const LinearProblem& problem, const WgmmaTiling& tiling,
                          const ProductParts& parts = {});

// Adds up the parts, the bias and the residual, and takes the norm.
inline constexpr int kMostFewRowsNormWidth = 2048;
void normalize_few_rows(const Launch& launch, const FusedProduct& fused, const ProductParts& parts);

// Takes int8 and FP8 at any address.
void multiply_mma_tiles(const Launch& launch, const LinearProblem& problem);

// Copies a matrix with any strides to rows that are padded with zeros to whole packets.
void pack_rows(const Launch& launch, DType dtype, const InputMatrix& from, int64_t rows, int64_t depth, void* to);

// Applies the problem's scales, bias and activation to `sums`, [rows, columns] with contiguous rows, which may be the
// output itself. Null data stands for zeros. The problem's operands are not read.
void finish_sums(const Launch& launch, const LinearProblem& problem, DType dtype, const InputMatrix& sums);

// Adds an exact product's output, which is that of a slice of the depth, to dense `totals`; the first slice replaces
// them. The last one writes them to the output instead, and reports any that does not fit.
void add_slice(const Launch& launch, const LinearProblem& problem, int64_t* totals, bool is_first, bool is_last);

}  // namespace serrate::cuda
