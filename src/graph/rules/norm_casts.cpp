// A norm computes in float32 anyway, so a 16-bit model's casts around it can go.
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule norm_casts() {
  const Pattern x = any(), scale = or_absent(any()), bias = or_absent(any());
  const Pattern wide = cast(x), norm = op(Op::kNorm, {wide, scale, bias}), narrow = cast(norm);
  const auto round_trip = [=](const Match& m) {
    return is_float(m[x]->dtype()) && size_of(m[x]->dtype()) == 2 && m[wide]->dtype() == DType::kFloat32 &&
           m[narrow]->dtype() == m[x]->dtype();
  };
  return Rule("norm_casts")
      .match(narrow)
      .when(narrow, round_trip, "the casts do not go from 16 bits to float32 and back")
      .replace(like(norm, {x, scale, bias}));
}

}  // namespace serrate::graph::rules
