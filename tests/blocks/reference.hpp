// The fused blocks and their gradients, as the header defines them. It shares no code with the library.
#pragma once

#include <map>
#include <string>

#include "support/array.hpp"

namespace block_tests {

using namespace harness;

inline constexpr int64_t kHeads = 2;
inline constexpr int64_t kDim = 32;
inline constexpr int64_t kSlot = 50;  // The rows that there are for each sequence.
inline constexpr int64_t kSeed = 11;
inline constexpr int64_t kOffset = 5;
inline constexpr double kEpsilon = 0.01;

struct BlockCase {
  bool is_attention = false;
  int32_t dtype = kFloat16;
  int64_t width = 64;
  Sizes lengths = {kSlot, 0, 37};  // Always three.
  bool is_padded = false;
  bool has_gaps = false;  // In memory. Only with is_padded.
  bool pre_norm = false;  // Attention is then causal too.
  bool omit_residual = false;
  bool is_rms = false;
  bool is_in_out = false;
  bool has_biases = true;
  double rate = 0;
  double inner_rate = 0;
  bool downscales = false;
  bool is_inference = false;
  int64_t kv_heads = 1;
  bool is_gated = false;
  int32_t activation = 0;
  uint64_t seed = 1;
};

using Arrays = std::map<std::string, Array>;

// The products are named first, gate and last.
struct BlockInputs {
  explicit BlockInputs(const BlockCase& description);

  BlockCase c;
  Arrays arrays;
};

// "out", and the gradient of each input under that input's name. Every step is rounded to `dtype`.
Arrays reference(const BlockInputs& inputs, int32_t dtype);

}  // namespace block_tests
