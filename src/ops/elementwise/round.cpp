#include "ops/elementwise/round.hpp"

#include <cfloat>
#include <charconv>
#include <string>

#include "core/require.hpp"
#include "cpu/elementwise/round.hpp"
#include "cuda/elementwise/round.hpp"
#include "ops/common/strided_rows.hpp"

namespace serrate {
namespace {

double largest_of(DType dtype) {
  if (dtype == DType::kFloat16) return 0x1.ffcp15;
  if (dtype == DType::kBFloat16) return 0x1.fep127;
  return dtype == DType::kFloat32 ? FLT_MAX : DBL_MAX;
}

// Parsed, because pow() is not rounded correctly: it misses 1e23.
double power_of_ten(int exponent) {
  const std::string text = "1e" + std::to_string(exponent);
  double power = HUGE_VAL;
  std::from_chars(text.data(), text.data() + text.size(), power);
  return power;
}

Rounding rounding_of(DType dtype, int32_t decimals, bool ties_to_even) {
  constexpr int kMostDecimals = 400;  // Past this, every value of every type is kept or becomes zero.
  constexpr int kUnitDigits = 19;     // The greatest power of ten in a uint64.
  Rounding rounding{lesser(greater(decimals, -kMostDecimals), kMostDecimals), ties_to_even};
  const int extra = greater(rounding.decimals - DBL_MAX_10_EXP, 0);
  rounding.power = power_of_ten(std::abs(rounding.decimals) - extra);
  rounding.extra_power = power_of_ten(extra);
  rounding.largest = largest_of(dtype);
  if (decimals < 0) rounding.unit = decimals < -kUnitDigits ? 0 : static_cast<uint64_t>(rounding.power);
  return rounding;
}

}  // namespace

RoundProblem check_round(Operands& operands, const serrate_round_args& args) {
  const Tensor& x = operands.input(args.x, "x");
  const Tensor& out = operands.output(args.out, "out", &x);
  x.require_dtype({DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kFloat64, DType::kInt32, DType::kInt64});
  require_leading_shape(out.require_dtype({x.dtype()}), x, x.rank());
  require(args.ties == SERRATE_TIES_AWAY || args.ties == SERRATE_TIES_EVEN,
          "ties is {}; it must be SERRATE_TIES_AWAY or SERRATE_TIES_EVEN", args.ties);
  const int row_rank = lesser(x.require_contiguous_rows().gapless_rank(), out.require_contiguous_rows().gapless_rank());
  return {elements_between(x, 0, x.rank() - row_rank), elements_between(x, x.rank() - row_rank, x.rank()),
          strided_rows(x, row_rank), strided_rows(out, row_rank),
          rounding_of(x.dtype(), args.decimals, args.ties == SERRATE_TIES_EVEN)};
}

Outputs outputs_of(const serrate_round_args& args) { return {{"out", like(args.x, "x")}}; }

void run(const Launch& launch, const RoundProblem& problem, NoPlan) {
  if (problem.rows == 0 || problem.width == 0) return;
  SERRATE_IF_CUDA (launch.context) return cuda::round(launch, problem);
  cpu::round(launch, problem);
}

}  // namespace serrate
