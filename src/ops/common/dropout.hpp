// For arguments structs with the fields that serrate/dropout.h describes.
#pragma once

#include <cmath>

#include "core/math/dropout.hpp"
#include "core/require.hpp"
#include "ops/common/operands.hpp"
#include "serrate/dropout.h"

namespace serrate {

// The struct's dropout, but with this rate and offset. `name` is the rate's.
template <class Args>
Dropout check_dropout(const Args& args, const Tensor& state, double rate, const char* name, int64_t offset) {
  const bool upscales = args.dropout_mode == SERRATE_DROPOUT_UPSCALE_IN_TRAINING;
  require(rate >= 0 && rate <= 1, "{} is {}; it must be from 0 to 1", name, rate);
  require(upscales || args.dropout_mode == SERRATE_DROPOUT_DOWNSCALE_IN_INFERENCE,
          "dropout_mode is {}; it must be a SERRATE_DROPOUT_ value", args.dropout_mode);
  if (state) state.require_dtype({DType::kInt64}).require_shape({2}, "[seed, offset]").require_contiguous_rows();
  Dropout dropout{static_cast<uint64_t>(args.dropout_seed), static_cast<uint64_t>(offset),
                  static_cast<const int64_t*>(state.data())};
  if (args.dropout_inference != 0) {
    dropout.scale = upscales ? 1 : 1 - rate;
  } else {
    dropout.threshold = static_cast<uint32_t>(std::lround(rate * Dropout::kDrawRange));
    dropout.scale = upscales && rate < 1 ? 1 / (1 - rate) : 1;
  }
  return dropout;
}

template <class Args>
Dropout check_dropout(Operands& operands, const Args& args) {
  const Tensor& state = operands.input(args.dropout_state, "dropout_state");
  return check_dropout(args, state, args.dropout_rate, "dropout_rate", args.dropout_offset);
}

}  // namespace serrate
