#include "core/math/quantize.hpp"

#include <bit>
#include <utility>

#include "core/math/float8.hpp"
#include "cpu/gemm/int8_steps.hpp"
#include "cpu/gemm/linear.hpp"
#include "cpu/gemm/matrix.hpp"

namespace serrate::cpu {
namespace {

// Rows pass through a buffer of this many floats.
constexpr int64_t kChunk = 2048;

template <class Body>
void for_each_row(const Context& context, int64_t rows, int64_t width, const Body& body) {
  const int64_t group = ceil_div(8 * kChunk, width + 1);
  parallel_for(context, ceil_div(rows, group), [&](int64_t item, int) {
    for (int64_t row = item * group; row < std::min((item + 1) * group, rows); ++row) body(row);
  });
}

void quantize_row(const QuantizeProblem& problem, int64_t row) {
  const Matrix x = Matrix(problem.x.data, problem.dtype, problem.x.row_stride).from(row);
  alignas(64) float values[kChunk];
  int64_t held = -1;
  // Calls body(first, count) with each chunk in `values`. A row of one chunk is read once.
  const auto read_chunks = [&](const auto& body) {
    for (int64_t first = 0; first < problem.width; first += kChunk) {
      const int64_t count = std::min(problem.width - first, kChunk);
      if (std::exchange(held, first) != first) {
        load_floats(x.from(0, first), 1, count, values, 0);
        if (problem.form.is_mixed) mix_channels(values, count);
      }
      body(first, count);
    }
  };
  float& kept_scale = static_cast<float*>(problem.scale.data)[row * problem.scale.row_stride];
  int32_t largest = 0;
  if (!problem.fixed_scale) {
    read_chunks([&](int64_t, int64_t count) { largest = greater(largest, largest_magnitude_bits(values, count)); });
  }
  const float scale =
      problem.fixed_scale ? kept_scale : quantize_scale(std::bit_cast<float>(largest), problem.form.limit());
  if (!problem.fixed_scale) kept_scale = problem.form.stored(scale);
  int8_t* out = static_cast<int8_t*>(problem.out.data) + row * problem.out.row_stride;
  read_chunks([&](int64_t first, int64_t count) {
    if (problem.form.dtype == DType::kInt8) return quantize_values(values, count, scale, out + first);
    for (int64_t i = 0; i < count; ++i) out[first + i] = static_cast<int8_t>(Float8(values[i] / scale).bits);
  });
}

template <class Element>
void dequantize_row(const DequantizeProblem& problem, int64_t row) {
  const Element* x = static_cast<const Element*>(problem.x.data) + row * problem.x.row_stride;
  const float scale = static_cast<const float*>(problem.row_scale.data)[row * problem.row_scale.stride];
  const auto* column_scales = static_cast<const float*>(problem.column_scale.data);
  const Matrix out = Matrix(problem.out.data, problem.out_dtype, problem.out.row_stride).from(row);
  float values[kChunk];
  for (int64_t first = 0; first < problem.width; first += kChunk) {
    const int64_t count = std::min(problem.width - first, kChunk);
    for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(x[first + i]) * scale;
    if (problem.column_scale) {
      for (int64_t i = 0; i < count; ++i) values[i] *= column_scales[(first + i) * problem.column_scale.stride];
    }
    store_floats(values, 0, 1, count, out.from(0, first));
  }
}

}  // namespace

void quantize_rows(const Launch& launch, const QuantizeProblem& problem) {
  for_each_row(launch.context, problem.rows, problem.width, [&](int64_t row) { quantize_row(problem, row); });
}

void dequantize_rows(const Launch& launch, const DequantizeProblem& problem) {
  const auto convert = problem.dtype == DType::kInt8     ? dequantize_row<int8_t>
                       : problem.dtype == DType::kFloat8 ? dequantize_row<Float8>
                                                         : dequantize_row<int32_t>;
  for_each_row(launch.context, problem.rows, problem.width, [&](int64_t row) { convert(problem, row); });
}

}  // namespace serrate::cpu
