#include "cpu/elementwise.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/half.hpp"
#include "cpu/matrix.hpp"
#include "cpu/parallel.hpp"

namespace serrate::cpu {
namespace {

constexpr int64_t kPiece = 2048;

template <class T>
void round_rows(const Context& context, const RoundProblem& problem) {
  const int64_t total = problem.rows * problem.width;
  parallel_for(context, ceil_div(total, kPiece), [&](int64_t piece, int) {
    const Rounding rounding = problem.rounding;
    const int64_t end = std::min((piece + 1) * kPiece, total);
    for (int64_t done = piece * kPiece; done < end;) {
      const int64_t row = done / problem.width;
      const int64_t column = done % problem.width;
      const int64_t count = std::min(problem.width - column, end - done);
      const T* x = problem.x.row<T>(row) + column;
      std::transform(x, x + count, problem.out.row<T>(row) + column, rounding);
      done += count;
    }
  });
}

}  // namespace

void round(const Launch& launch, const RoundProblem& problem) {
  switch (problem.x.dtype) {
    case DType::kFloat16:
      return round_rows<Half>(launch.context, problem);
    case DType::kBFloat16:
      return round_rows<BFloat16>(launch.context, problem);
    case DType::kFloat32:
      return round_rows<float>(launch.context, problem);
    case DType::kFloat64:
      return round_rows<double>(launch.context, problem);
    case DType::kInt32:
      return round_rows<int32_t>(launch.context, problem);
    default:
      return round_rows<int64_t>(launch.context, problem);
  }
}

void apply_gate(const Launch& launch, const GateProblem& problem) {
  parallel_for(launch.context, ceil_div(problem.count, kPiece), [&](int64_t piece, int) {
    const int64_t count = std::min(kPiece, problem.count - piece * kPiece);
    const int64_t start = piece * kPiece * size_of(problem.dtype);
    float values[kPiece];
    float gates[kPiece];
    to_floats(static_cast<const char*>(problem.values) + start, problem.dtype, count, values);
    to_floats(static_cast<const char*>(problem.gates) + start, problem.dtype, count, gates);
    for (int64_t i = 0; i < count; ++i) values[i] *= gates[i];
    from_floats(values, count, static_cast<char*>(problem.values) + start, problem.dtype);
  });
}

void zero_padding(const Launch& launch, const ZeroPaddingProblem& problem) {
  parallel_for(launch.context, problem.rows, [&](int64_t row, int) {
    if (problem.is_padding(row)) std::memset(problem.out.address(row), 0, problem.width * size_of(problem.out.dtype));
  });
}

}  // namespace serrate::cpu
