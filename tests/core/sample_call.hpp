// A tiny attention call, which stands for every operation in tests of the rules that they all share.
#pragma once

#include "serrate/serrate.h"
#include "support/harness.hpp"

namespace harness {

inline constexpr int32_t kInvalid = SERRATE_ERROR_INVALID_ARGUMENT;

// A versioned struct that selects every default.
template <class Struct>
Struct defaults() {
  Struct value{};
  value.struct_size = sizeof value;
  return value;
}

// The scores are all equal, so each row of `out` is the mean of the values, which is 3.
struct SampleCall {
  explicit SampleCall(const Backend& on)
      : backend(on),
        zeros(input(on, filled(kFloat32, {2, 1, 2}))),
        values(input(on, {kFloat32, {2, 1, 2}, {1, 2, 5, 4}})),
        out(output(on, kFloat32, {2, 1, 2})) {
    args.q = args.k = zeros;
    args.v = values;
    args.out = out;
  }

  Outcome run() const { return run(args); }
  Outcome run(const serrate_attention_args& given) const {
    return harness::run(backend, serrate_attention_workspace_size, serrate_attention, given);
  }
  Verdict gave_the_mean() const { return is_close(out.read(), filled(kFloat32, {2, 1, 2}, 3), 1e-6); }

  Backend backend;
  DeviceTensor zeros, values, out;
  serrate_attention_args args = defaults<serrate_attention_args>();
};

}  // namespace harness
