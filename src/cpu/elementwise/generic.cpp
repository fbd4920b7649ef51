// Rows are taken in chunks. Each chunk is converted, computed and converted back in loops of their own, so that the
// choice of type and function is made once for the chunk.
#include "cpu/elementwise/generic.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/fork.hpp"
#include "cpu/device.hpp"
#include "cpu/elementwise/activation.hpp"
#include "cpu/gemm/matmul.hpp"
#include "cpu/simd/half.hpp"

namespace serrate::cpu {
namespace {

using Access = ElementAccess<Half, BFloat16>;

constexpr int64_t kChunk = 512;
// Less work than this is not worth a thread.
constexpr int64_t kTaskElements = 16384;

// Calls body(item) for each item, of which each has about `cost` elements.
template <class Body>
void for_each_item(const Context& context, int64_t items, int64_t cost, const Body& body) {
  const int64_t run = ceil_div(kTaskElements, greater<int64_t>(cost, 1));
  parallel_for(context, ceil_div(items, run), [&](int64_t task, int) {
    for (int64_t item = task * run; item < lesser(items, (task + 1) * run); ++item) body(item);
  });
}

// Calls body(offsets, count) for each chunk of each row.
template <int kArrays, class Body>
void for_each_chunk(const Context& context, const RowWalk<kArrays>& walk, const Body& body) {
  const int64_t chunks = ceil_div(walk.width, kChunk);
  for_each_item(context, walk.rows.count() * chunks, lesser(walk.width, kChunk), [&](int64_t item) {
    const int64_t first = item % chunks * kChunk;
    PerArray offsets = walk.rows.at(item / chunks);
    for (int i = 0; i < kArrays; ++i) offsets.of[i] += first * walk.steps[i];
    body(offsets, lesser(walk.width - first, kChunk));
  });
}

// Evenly spaced elements.
struct Chunk {
  AnyArray array;
  int64_t offset, step;

  char* address() const { return static_cast<char*>(array.data) + offset * size_of(array.dtype); }
  bool has_dense_floats() const { return step == 1 && arithmetic_for(array.dtype) == Arithmetic::kFloat; }
};

template <class Number>
[[gnu::noinline]] void load(const Chunk& from, int64_t count, Number* to) {
  if constexpr (std::is_same_v<Number, float>) {
    if (from.has_dense_floats()) return to_floats(from.address(), from.array.dtype, count, to);
  }
  if (from.step == 0) return void(std::fill_n(to, count, Access::load<Number>(from.array, from.offset)));
  Access::visit(from.array, [&](auto* data) {
    for (int64_t i = 0; i < count; ++i) to[i] = convert<Number>(data[from.offset + i * from.step]);
  });
}

template <class Number>
[[gnu::noinline]] void store(const Number* from, int64_t count, const Chunk& to) {
  if constexpr (std::is_same_v<Number, float>) {
    if (to.has_dense_floats()) return from_floats(from, count, to.address(), to.array.dtype);
  }
  Access::visit(to.array, [&]<class Element>(Element* data) {
    for (int64_t i = 0; i < count; ++i) data[to.offset + i * to.step] = convert<Element>(from[i]);
  });
}

void copy(const Chunk& from, int64_t count, const Chunk& to) {
  if (from.array.dtype == to.array.dtype && from.step == 1 && to.step == 1) {
    return void(std::memcpy(to.address(), from.address(), count * size_of(to.array.dtype)));
  }
  with_number_type(arithmetic_for(from.array.dtype), [&]<class Number>(Number) {
    Number values[kChunk];
    load(from, count, values);
    store(values, count, to);
  });
}

// Leaves the results in the first operand.
template <class Number>
void calculate(const MapProblem& problem, Number (&operands)[3][kChunk], int64_t count) {
  auto& [a, b, c] = operands;
  if constexpr (std::is_same_v<Number, float>) {
    const auto vectorize = [&]<Function kFunction>() {
      if (problem.function != kFunction) return false;
      for (int64_t i = 0; i < count; ++i) {
        operands[0][i] = scalar::calculate(kFunction, Activation::kNone, operands[0][i], operands[1][i]);
      }
      return true;
    };
    if (problem.function == Function::kActivation) return activate(problem.activation, a, count);
    if (vectorize.template operator()<Function::kAdd>() || vectorize.template operator()<Function::kSubtract>() ||
        vectorize.template operator()<Function::kMultiply>() || vectorize.template operator()<Function::kDivide>()) {
      return;
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    a[i] = scalar::apply<Number>(problem.function, problem.activation, a[i], problem.operands > 1 ? b[i] : 0,
                                 problem.operands > 2 ? c[i] : 0);
  }
}

template <class Number>
void map_chunk(const MapProblem& problem, const PerArray<MapProblem::kArrays>& offsets, int64_t count) {
  const auto chunk = [&](int i) { return Chunk{problem.arrays[i], offsets[i], problem.walk.steps[i]}; };
  if (problem.function == Function::kCopy) return copy(chunk(1), count, chunk(0));
  Number operands[3][kChunk];
  for (int i = 0; i < problem.operands; ++i) load(chunk(i + 1), count, operands[i]);
  if (problem.function == Function::kPosition) {
    for (int64_t i = 0; i < count; ++i) operands[0][i] = static_cast<Number>(problem.first_position + offsets[0] + i);
  } else {
    calculate(problem, operands, count);
  }
  store(operands[0], count, chunk(0));
}

// The team of compute_line() is one thread.
struct OneThread {
  static int lane() { return 0; }
  static int size() { return 1; }
  static auto combine(auto value, auto /*operation*/) { return value; }
  static auto scan(auto value) { return value; }
};

template <class Element>
void fill_tables(const Launch& launch, const PackingProblem& problem, const Element* mask) {
  const int64_t elements = problem.batch * problem.length;
  int32_t count = 0;
  bool has_other_values = false;
  for (int64_t i = 0; i < elements; ++i) {
    const auto value = convert<uint64_t>(mask[i]);
    count += value != 0;
    has_other_values |= value > 1;
  }
  for (int64_t i = 0; problem.zero_or_one && has_other_values; ++i) {
    if (convert<uint64_t>(mask[i]) > 1) report_fault(launch, {kBadMaskValue, 0, i, convert<int64_t>(mask[i])});
  }
  if (problem.total != nullptr) return void(*problem.total = count);
  std::fill_n(problem.offsets, problem.batch + 1, lesser<int64_t>(count, problem.capacity));
  std::fill_n(problem.sources, 2 * problem.capacity, -1);
  int32_t before = 0;
  for (uint32_t sequence = 0; sequence < problem.batch; ++sequence) {
    for (uint32_t position = 0; position < problem.length; ++position) {
      const bool is_token = convert<int64_t>(*mask++) != 0;
      problem.place(sequence, position, is_token, before);
      before += is_token;
    }
  }
}

}  // namespace

void compute(const Launch& launch, const MapProblem& problem) {
  with_number_type(problem.arithmetic, [&]<class Number>(Number) {
    for_each_chunk(launch.context, problem.walk,
                   [&](const auto& offsets, int64_t count) { map_chunk<Number>(problem, offsets, count); });
  });
}

void compute(const Launch& launch, const GatherProblem& problem) {
  constexpr int kOut = GatherProblem::kOut, kX = GatherProblem::kX, kIndices = GatherProblem::kIndices;
  const PerArray steps = problem.walk.steps;
  Mutex mutex;
  Fault first_fault;
  int64_t first_place = INT64_MAX;
  for_each_chunk(launch.context, problem.walk, [&](const auto& offsets, int64_t count) {
    const int64_t run = steps[kIndices] == 0 ? count : 1;  // The elements that share their indices.
    for (int64_t i = 0; i < count; i += run) {
      Fault fault;
      const int64_t found = problem.look_up(offsets[kIndices] + i * steps[kIndices], fault);
      const Chunk to{problem.out, offsets[kOut] + i, 1};
      if (found != GatherProblem::kNowhere) {
        copy({problem.x, offsets[kX] + i * steps[kX] + found, steps[kX]}, run, to);
      } else if (!fault) {
        std::memset(to.address(), 0, run * size_of(to.array.dtype));
      } else if (const std::lock_guard lock(mutex); to.offset < first_place) {
        first_place = to.offset;
        first_fault = fault;
      }
    }
  });
  if (first_fault) report_fault(launch, first_fault);
}

void compute(const Launch& launch, const LineProblem& problem) {
  with_number_type(arithmetic_for(problem.x.dtype), [&]<class Number>(Number) {
    for_each_item(launch.context, problem.lines.count(), problem.along.count(),
                  [&](int64_t line) { compute_line<Number, Access>(problem, line, OneThread{}); });
  });
}

void compute(const Launch& launch, const FiniteProblem& problem) {
  std::atomic<bool> is_finite = true;
  for_each_item(launch.context, ceil_div(problem.elements, kChunk), kChunk, [&](int64_t chunk) {
    float values[kChunk];
    const int64_t count = lesser(problem.elements - chunk * kChunk, kChunk);
    load({problem.x, chunk * kChunk, 1}, count, values);
    if (!std::all_of(values, values + count, [](float value) { return std::isfinite(value); })) is_finite = false;
  });
  if (!is_finite) report_fault(launch, {kOverflow, 0, problem.output, 0});
}

void compute(const Launch& launch, const PackingProblem& problem) {
  Access::visit(problem.mask, [&]<class Element>(Element* mask) {
    if constexpr (std::is_integral_v<Element> || std::is_enum_v<Element>) fill_tables(launch, problem, mask);
  });
}

void compute(const Launch& launch, const ProductProblem& problem, const PerThread<float>& scratch) {
  const auto product_at = [&](int64_t position) {
    const PerArray offsets = problem.batch.at(position);
    const auto matrix = [](const AnyArray& array, const int64_t(&strides)[2], int64_t offset) {
      return Matrix(array.data, array.dtype, strides[0], strides[1]).shifted(offset);
    };
    return Matmul{.rows = problem.rows,
                  .columns = problem.columns,
                  .depth = problem.depth,
                  .left = matrix(problem.left, problem.left_strides, offsets[ProductProblem::kLeft]),
                  .right = matrix(problem.right, problem.right_strides, offsets[ProductProblem::kRight]),
                  .out = matrix(problem.out, {problem.columns, 1}, offsets[ProductProblem::kOut])};
  };
  const int64_t count = problem.batch.count();
  if (count >= launch.context.processors()) {
    return parallel_for(launch.context, count, [&](int64_t i, int thread) { matmul(product_at(i), scratch[thread]); });
  }
  for (int64_t i = 0; i < count; ++i) matmul(launch.context, product_at(i), scratch);
}

}  // namespace serrate::cpu
