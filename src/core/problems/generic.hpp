// What a model asks of the generic kernels, and the logic that both back ends share. Array 0 of each walk is the
// output, which is not empty and overlaps nothing. Strides may be zero or negative.
#pragma once

#include "core/fault.hpp"
#include "core/math/scalar.hpp"
#include "core/offsets.hpp"

namespace serrate {

inline constexpr int64_t kModelTag = tag("model");
inline constexpr int64_t kBadGatherIndex = tag("gather");
inline constexpr int64_t kBadMaskValue = tag("mask_01");
inline constexpr int64_t kOverflow = tag("overflow");  // Its index is that of a model's output.

// out = function(a, b, c).
struct MapProblem {
  static constexpr int kArrays = 4;
  Function function = Function::kCopy;
  Activation activation = Activation::kNone;
  Arithmetic arithmetic = Arithmetic::kFloat;
  int32_t operands = 0;
  int64_t first_position = 0;  // kPosition adds the output's offset to this.
  AnyArray arrays[kArrays];
  RowWalk<kArrays> walk;
};

// Copies from x, at an offset to which `depth` indices add.
struct GatherProblem {
  enum { kOut, kX, kIndices, kArrays };
  static constexpr int64_t kNowhere = INT64_MIN;
  AnyArray out, x;
  IndexArray indices;  // Its stride is 1.
  RowWalk<kArrays> walk;
  int32_t depth = 1;
  bool skips_negative = false;  // A negative index gives zeros, rather than counting from the end.
  int64_t index_step = 0;       // Between the indices of one element.
  int64_t limits[SERRATE_MAX_RANK] = {};
  int64_t strides[SERRATE_MAX_RANK] = {};

  // What the indices at `offset` add, or kNowhere. An index out of range also sets `fault`.
  SERRATE_HOST_DEVICE int64_t look_up(int64_t offset, Fault& fault) const {
    int64_t sum = 0;
    for (int i = 0; i < depth; ++i) {
      const int64_t index = indices[offset + i * index_step];
      if (index < 0 && skips_negative) return kNowhere;
      if (index < -limits[i] || index >= limits[i]) {
        fault = {kBadGatherIndex, 0, limits[i], index};
        return kNowhere;
      }
      sum += (index < 0 ? index + limits[i] : index) * strides[i];
    }
    return sum;
  }
};

enum class LineFunction : int32_t { kSum, kMean, kMax, kMin, kCumulativeSum, kSoftmax };

// A function of each line of x. The first four give one element, and the others a line.
struct LineProblem {
  enum { kOut, kX, kArrays };
  LineFunction function = LineFunction::kSum;
  AnyArray out, x;
  Walk<kArrays> lines, along;
};

// out = a * b for each position of `batch`. The output's matrices are dense.
struct ProductProblem {
  enum { kOut, kLeft, kRight, kArrays };
  AnyArray out, left, right;
  Walk<kArrays> batch;
  int64_t rows = 0, columns = 0, depth = 0;
  int64_t left_strides[2] = {}, right_strides[2] = {};
};

// From a padding mask to the tables that pack and unpack. Each is int32.
struct PackingProblem {
  AnyArray mask;  // [batch, length], dense, with fewer than 2^31 elements.
  int64_t batch = 0, length = 0;
  bool zero_or_one = false;    // Any other element is a fault.
  int32_t* total = nullptr;    // If given, it gets the count of tokens, and no table is written.
  int64_t capacity = 0;        // The packed rows; those after the last token stand for nothing.
  int32_t* offsets = nullptr;  // [batch + 1].
  int32_t* rows = nullptr;     // [batch, length]: each position's packed row, or -1.
  int32_t* sources = nullptr;  // [capacity, 2]: each packed row's sequence and position, or -1.

  // Fills the tables for one element of the mask, which has `before` tokens ahead of it.
  SERRATE_HOST_DEVICE void place(uint32_t sequence, uint32_t position, bool is_token, int32_t before) const {
    const bool has_row = is_token && before < capacity;
    if (position == 0) offsets[sequence] = static_cast<int32_t>(lesser<int64_t>(before, capacity));
    rows[sequence * length + position] = has_row ? before : -1;
    if (!has_row) return;
    sources[int64_t{2} * before] = static_cast<int32_t>(sequence);
    sources[int64_t{2} * before + 1] = static_cast<int32_t>(position);
  }
};

// Reports kOverflow unless each element of a dense array of floats is finite.
struct FiniteProblem {
  AnyArray x;
  int64_t elements = 0;
  int64_t output = 0;  // The fault's index.
};

// The max or min of nothing.
template <class Number>
SERRATE_HOST_DEVICE Number extreme_of(DType dtype, bool lowest) {
  if constexpr (std::is_floating_point_v<Number>) {
    return lowest ? -std::numeric_limits<Number>::infinity() : std::numeric_limits<Number>::infinity();
  } else {
    if (dtype == DType::kBool || dtype == DType::kUInt8) return lowest ? 0 : UINT8_MAX;
    const int64_t highest = INT64_MAX >> (64 - 8 * size_of(dtype));
    return lowest ? -highest - 1 : highest;
  }
}

// Computes one line. The `team` has lane() and size(); combine(value, op) gives every lane the result over all of them,
// and scan(value) the sum up to and including each lane.
template <class Number, class Access, class Team>
SERRATE_HOST_DEVICE void compute_line(const LineProblem& problem, int64_t line, const Team& team) {
  using Sum = std::conditional_t<std::is_integral_v<Number>, uint64_t, double>;
  using Result = std::conditional_t<std::is_integral_v<Number>, int64_t, double>;
  const LineFunction function = problem.function;
  const PerArray start = problem.lines.at(line);
  const int64_t count = problem.along.count();
  const auto read = [&](int64_t i) {
    return Access::template load<Number>(problem.x, start[LineProblem::kX] + problem.along.at(i)[LineProblem::kX]);
  };
  const auto write = [&](int64_t i, Result value) {
    Access::store(problem.out, start[LineProblem::kOut] + problem.along.at(i)[LineProblem::kOut], value);
  };
  const auto add = [](Sum a, Sum b) { return a + b; };

  Sum sum = 0;
  if (function == LineFunction::kCumulativeSum) {
    for (int64_t i = team.lane(); i - team.lane() < count; i += team.size()) {
      const Sum value = i < count ? static_cast<Sum>(read(i)) : 0;
      const Sum so_far = sum + team.scan(value);
      if (i < count) write(i, static_cast<Result>(so_far));
      sum += team.combine(value, add);
    }
    return;
  }

  Result result;
  if (function == LineFunction::kSum || function == LineFunction::kMean) {
    for (int64_t i = team.lane(); i < count; i += team.size()) sum += static_cast<Sum>(read(i));
    result = static_cast<Result>(team.combine(sum, add));
    if (function == LineFunction::kMean) {
      result = scalar::calculate(Function::kDivide, Activation::kNone, result, static_cast<Result>(count));
    }
  } else {
    const bool is_max = function != LineFunction::kMin;
    const auto choose = [=](Number a, Number b) { return is_max ? scalar::most(a, b) : scalar::least(a, b); };
    auto best = extreme_of<Number>(problem.x.dtype, is_max);
    for (int64_t i = team.lane(); i < count; i += team.size()) best = choose(best, read(i));
    result = best = team.combine(best, choose);
    if constexpr (std::is_floating_point_v<Number>) {
      if (function == LineFunction::kSoftmax) {
        for (int64_t i = team.lane(); i < count; i += team.size()) sum += std::exp(read(i) - best);
        const double factor = 1 / team.combine(sum, add);
        for (int64_t i = team.lane(); i < count; i += team.size()) write(i, std::exp(read(i) - best) * factor);
        return;
      }
    }
  }
  if (team.lane() == 0) Access::store(problem.out, start[LineProblem::kOut], result);
}

}  // namespace serrate
