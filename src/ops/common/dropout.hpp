#pragma once

#include "core/math/dropout.hpp"
#include "ops/common/operands.hpp"

namespace serrate {

struct DropoutOptions {
  double rate;
  int64_t seed;
  int64_t offset;
  int32_t mode;
  bool is_inference;
};

Dropout check_dropout(const DropoutOptions& options, const Tensor& state);

// For an arguments struct with the fields that serrate/dropout.h describes.
template <class Args>
Dropout check_dropout(Operands& operands, const Args& args) {
  return check_dropout(
      {args.dropout_rate, args.dropout_seed, args.dropout_offset, args.dropout_mode, args.dropout_inference != 0},
      operands.input(args.dropout_state, "dropout_state"));
}

}  // namespace serrate
