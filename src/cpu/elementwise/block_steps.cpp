#include "cpu/elementwise/block_steps.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/elementwise/activation.hpp"
#include "cpu/gemm/matrix.hpp"
#include "cpu/threads/parallel.hpp"

namespace serrate::cpu {
namespace {

constexpr int64_t kChunk = 1024;
static_assert(kChunk % Dropout::kDrawsPerBlock == 0);

void drop(const Dropout& dropout, int64_t position, int64_t count, float* values) {
  const auto scale = static_cast<float>(dropout.scale);
  for (int64_t first = 0; dropout && first < count; first += Dropout::kDrawsPerBlock) {
    const uint32_t kept = dropout.kept(position + first, Dropout::kDrawsPerBlock);
    for (int64_t i = first; i < std::min(first + Dropout::kDrawsPerBlock, count); ++i) {
      values[i] = (kept >> (i - first) & 1) != 0 ? values[i] * scale : 0;
    }
  }
}

}  // namespace

void inner_step(const Launch& launch, const InnerProblem& problem) {
  parallel_for(launch.context, ceil_div(problem.count, kChunk), [&](int64_t chunk, int) {
    const int64_t count = std::min(kChunk, problem.count - chunk * kChunk);
    const auto at = [&](void* array) { return static_cast<char*>(array) + chunk * kChunk * size_of(problem.dtype); };
    float values[kChunk];
    float factors[kChunk];
    float result[kChunk];
    to_floats(at(problem.values), problem.dtype, count, values);
    if (problem.factors != nullptr) {
      to_floats(at(problem.factors), problem.dtype, count, factors);
    } else {
      std::fill_n(factors, count, 1.0F);
    }
    if (!problem.is_backward) {
      activate(problem.activation, values, count);
      for (int64_t i = 0; i < count; ++i) result[i] = values[i] * factors[i];
      drop(problem.dropout, chunk * kChunk, count, result);
      return from_floats(result, count, at(problem.result), problem.dtype);
    }
    to_floats(at(problem.result), problem.dtype, count, result);
    drop(problem.dropout, chunk * kChunk, count, result);
    for (int64_t i = 0; i < count; ++i) factors[i] *= result[i] * slope_of(problem.activation, values[i]);
    from_floats(factors, count, at(problem.values), problem.dtype);
    if (problem.factors == nullptr) return;
    activate(problem.activation, values, count);
    for (int64_t i = 0; i < count; ++i) values[i] *= result[i];
    from_floats(values, count, at(problem.factors), problem.dtype);
  });
}

void zero_padding(const Launch& launch, const ZeroPaddingProblem& problem) {
  parallel_for(launch.context, problem.rows, [&](int64_t row, int) {
    if (problem.is_padding(row)) std::memset(problem.out.address(row), 0, problem.width * size_of(problem.out.dtype));
  });
}

void sum_columns(const Launch& launch, const ColumnSumProblem& problem, float* partial_sums) {
  const Matrix rows(problem.values, problem.dtype, problem.width);
  const int64_t chunks = ceil_div(problem.width, kChunk);
  // Sums rows [first, end) of one chunk of the columns.
  const auto sum = [&](const Matrix& from, int64_t first, int64_t end, int64_t chunk, const Matrix& to) {
    const int64_t count = std::min(kChunk, problem.width - chunk * kChunk);
    float values[kChunk];
    double sums[kChunk] = {};
    for (int64_t row = first; row < end; ++row) {
      load_floats(from.from(row, chunk * kChunk), 1, count, values, 0);
      for (int64_t i = 0; i < count; ++i) sums[i] += values[i];
    }
    for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(sums[i]);
    store_floats(values, 0, 1, count, to.from(0, chunk * kChunk));
  };
  const Matrix parts(partial_sums, problem.width);
  parallel_for(launch.context, problem.parts() * chunks, [&](int64_t item, int) {
    const int64_t part = item / chunks;
    sum(rows, problem.first_row(part), problem.first_row(part + 1), item % chunks, parts.from(part));
  });
  parallel_for(launch.context, chunks, [&](int64_t chunk, int) {
    sum(parts, 0, problem.parts(), chunk, {problem.sums.data, problem.sums.dtype, 0});
  });
}

}  // namespace serrate::cpu
