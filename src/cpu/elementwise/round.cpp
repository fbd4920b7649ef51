#include "cpu/elementwise/round.hpp"

#include <algorithm>

#include "cpu/simd/half.hpp"
#include "cpu/threads/parallel.hpp"

namespace serrate::cpu {
namespace {

constexpr int64_t kChunk = 2048;

template <class T>
void round_rows(const Context& context, const RoundProblem& problem) {
  const int64_t total = problem.rows * problem.width;
  parallel_for(context, ceil_div(total, kChunk), [&](int64_t chunk, int) {
    const Rounding rounding = problem.rounding;
    const int64_t end = std::min((chunk + 1) * kChunk, total);
    for (int64_t done = chunk * kChunk; done < end;) {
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

}  // namespace serrate::cpu
