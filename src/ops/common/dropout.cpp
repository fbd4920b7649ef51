#include "ops/common/dropout.hpp"

#include <cmath>

#include "core/require.hpp"
#include "serrate/dropout.h"

namespace serrate {

Dropout check_dropout(const DropoutOptions& options, const Tensor& state) {
  const bool upscales = options.mode == SERRATE_DROPOUT_UPSCALE_IN_TRAINING;
  require(options.rate >= 0 && options.rate <= 1, "dropout_rate is {}; it must be from 0 to 1", options.rate);
  require(upscales || options.mode == SERRATE_DROPOUT_DOWNSCALE_IN_INFERENCE,
          "dropout_mode is {}; it must be a SERRATE_DROPOUT_ value", options.mode);
  if (state) state.require_dtype({DType::kInt64}).require_shape({2}, "[seed, offset]").require_contiguous_rows();
  Dropout dropout{static_cast<uint64_t>(options.seed), static_cast<uint64_t>(options.offset),
                  static_cast<const int64_t*>(state.data())};
  if (options.is_inference) {
    dropout.scale = upscales ? 1 : 1 - options.rate;
  } else {
    dropout.threshold = static_cast<uint32_t>(std::lround(options.rate * Dropout::kDrawRange));
    dropout.scale = upscales && options.rate < 1 ? 1 / (1 - options.rate) : 1;
  }
  return dropout;
}

}  // namespace serrate
