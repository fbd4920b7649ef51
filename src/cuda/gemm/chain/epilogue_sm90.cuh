// A chain's epilogue: a warp finishes its 32 rows of a tile where they lie, in the accumulators.
//
// Layout    The weights' rows are permuted as they are loaded, so a lane holds eight neighbouring columns of each group,
//           in four rows, and stores them without passing through shared memory.
// Exchange  A norm or a scale needs the whole row. Each tile leaves its share in the scratch, and waits for the others'.
//           A word is stored inverted, so that 0 says that it has not come.
#pragma once

#include "core/math/overflow_unit.hpp"
#include "cuda/gemm/chain/schedule.hpp"
#include "cuda/gemm/epilogue.cuh"
#include "cuda/gemm/runs.cuh"
#include "cuda/ptx/flags.cuh"
#include "cuda/ptx/wgmma_sm90.cuh"

namespace serrate::cuda {

// What the epilogue needs of one tile, in shared memory.
struct alignas(kPacketBytes) TileTerms {
  enum { kBias, kColumnScale, kNormScale, kNormBias, kCount };
  float of_columns[kCount][kChainColumns];
  float row_scale[kChainRows];
};

using ChainSums = float[2][kChainColumns / 2];

// Before the main loop, there are registers for all of the residual's loads at once.
__device__ __forceinline__ bool starts_from_residual(const FusedProduct& fused) {
  return fused.norm.residual.row_stride != 0 && !fused.product.is_quantized() && fused.product.activation == Activation::kNone;
}

template <class T>
class ChainEpilogue {
 public:
  __device__ __forceinline__ ChainEpilogue(ChainSums& sums, const ChainStep& step, const ChainTile& tile, const TileTerms& terms)
      : sums_(sums),
        step_(step),
        problem_(step.fused.product),
        tile_(tile),
        terms_(terms),
        row_(tile.row_block * kChainRows + thread_index() / kWarpSize % 4 * 16 + thread_index() % kWarpSize / 4),
        groups_((1 << 2 * uniform(tile.units)) - 1) {}

  __device__ __forceinline__ void start_from_residual() {
    with_float_or<T>(step_.fused.norm.dtype, [&]<class Element>(Element) {
      const Residual<Element> residual(*this);
      LoadedRun<Element> runs[kTileGroups][kRows];
#pragma unroll
      for (int i = 0; i < kTileGroups * kRows; ++i) runs[i / kRows][i % kRows] = residual.load(i % kRows, has(i / kRows) ? i / kRows : 0);
#pragma unroll
      for (int i = 0; i < kChainColumns; ++i) {
        const int group = i / kRun / kRows, row = i / kRun % kRows;
        at(row, group, i % kRun) = copy_of(runs[group][row][i % kRun]);
      }
    });
    pin(sums_[0]);
    pin(sums_[1]);
  }

  __device__ __forceinline__ void run() {
    const FusedProduct& fused = step_.fused;
    if (!step_.exchanges()) return run_by_units();
    if (problem_.row_scale || problem_.bias) for_each_group([&](int group) { scale_and_shift(group, group); });
    if (fused.is_gated) groups_ &= 0b010101;
    with_activation([&](auto function) { for_each_value([&](float& value, int) { value = function(value); }); });
    if (fused.is_gated) for_each_group([&](int group) { if (group % 2 == 0) gate(group); });
    if (fused.norm) {
      if (fused.norm.residual.row_stride != 0 && !starts_from_residual(fused)) {
        with_float_or<T>(fused.norm.dtype, [&](auto type) { add_residual(type); });
      }
      store(fused.norm.sum, fused.norm.dtype);
      normalize();
    }
    store(problem_.out, problem_.out_dtype);
    if (fused.quantized) quantize();
  }

 private:
  static constexpr int kRows = 4;  // Of a lane.

  __device__ __forceinline__ static constexpr int below(int row) { return row / 2 * 64 + row % 2 * 8; }
  __device__ __forceinline__ bool exists(int row) const { return row_ + below(row) < rows_; }
  __device__ __forceinline__ bool has(int group) const { return (groups_ >> group & 1) != 0; }

  // Read anew for each tile, or what follows from it would hold registers through the main loop.
  __device__ __forceinline__ static int thread_index() {
    int index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
  }

  // A load or store takes neighbouring registers. Without a real copy, the compiler moves the accumulators about.
  __device__ __forceinline__ float copy_of(float value) const { return value * step_.one; }

  __device__ __forceinline__ float& at(int row, int group, int i) const {
    return sums_[row / 2][16 * group + i / 2 * 4 + row % 2 * 2 + i % 2];
  }

  // Calls body(values, row) for each run of a group.
  template <class Body>
  __device__ __forceinline__ void for_each_row(int group, const Body& body) const {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      Run values;
#pragma unroll
      for (int i = 0; i < kRun; ++i) values[i] = at(row, group, i);
      body(values, row);
#pragma unroll
      for (int i = 0; i < kRun; ++i) at(row, group, i) = values[i];
    }
  }

  template <class Body>
  __device__ __forceinline__ void for_each_group(const Body& body) const {
#pragma unroll
    for (int group = 0; group < kTileGroups; ++group) {
      if (has(group)) body(group);
    }
  }

  // Calls body(value, row) for each value.
  template <class Body>
  __device__ __forceinline__ void for_each_value(const Body& body) const {
    for_each_group([&](int group) {
#pragma unroll
      for (int i = 0; i < kRun * kRows; ++i) body(at(i % kRows, group, i / kRows), i % kRows);
    });
  }

  // Sets each value of a group to body(that of the group `from`, row, a's term, b's term).
  template <class Body>
  __device__ __forceinline__ void with_terms(int group, int from, int a, int b, const Body& body) const {
    using Terms = Vector<float, kRun>;
    const int index = from * kGroupColumns / kRun + quad_lane_;
    const Terms of_a = reinterpret_cast<const Terms*>(terms_.of_columns[a])[index];
    const Terms of_b = reinterpret_cast<const Terms*>(terms_.of_columns[b])[index];
#pragma unroll
    for (int i = 0; i < kRun * kRows; ++i) {
      at(i % kRows, group, i / kRows) = body(at(i % kRows, from, i / kRows), i % kRows, of_a.values[i / kRows], of_b.values[i / kRows]);
    }
  }

  __device__ __forceinline__ void scale_and_shift(int group, int from) const {
    if (!problem_.row_scale) {
      return with_terms(group, from, TileTerms::kBias, TileTerms::kBias, [](float value, int, float bias, float) { return value + bias; });
    }
    float scales[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) scales[row] = terms_.row_scale[(row_ & kChainRows - 1) + below(row)];
    with_terms(group, from, TileTerms::kColumnScale, TileTerms::kBias,
               [&](float value, int row, float scale, float bias) { return fmaf(value * scales[row], scale, bias); });
  }

  // Calls body(function), unless there is no activation.
  template <class Body>
  __device__ __forceinline__ void with_activation(const Body& body) const {
    const Activation activation = problem_.activation;
    if (activation == Activation::kNone) return;
    if (activation == Activation::kGelu) return body([](float x) { return kIsHalf<T> ? activations::gelu(x) : gelu_for_bfloat16(x); });
    if (activation == Activation::kSilu) return body([](float x) { return activations::silu(x); });
    if (activation == Activation::kGeluTanh) return body([](float x) { return activations::gelu_tanh(x); });
    body([](float x) { return activations::relu(x); });
  }

  __device__ __forceinline__ void gate(int group) const {
#pragma unroll
    for (int i = 0; i < kRun * kRows; ++i) at(i / kRun, group, i % kRun) *= at(i / kRun, group + 1, i % kRun);
  }

  // Of the first two groups, which hold this unit.
  __device__ __forceinline__ void rotate(uint32_t unit) const {
    const FusedRotation& rotation = step_.fused.rotation;
    const uint32_t pair = (unit - step_.distance.divide(unit) * step_.distance) * kGroupColumns + quad_lane_ * kRun;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const uint32_t token = row_ + below(row);
      const uint32_t angle = (token - step_.positions.divide(token) * step_.positions) * rotation.pairs + pair;
      const auto cos = LoadedRun<float>::cached(rotation.cos + angle), sin = LoadedRun<float>::cached(rotation.sin + angle);
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const float turned = at(row, 0, i) * sin[i];
        at(row, 0, i) = fmaf(at(row, 0, i), cos[i], -at(row, 1, i) * sin[i]);
        at(row, 1, i) = fmaf(at(row, 1, i), cos[i], turned);
      }
    }
  }

  // Where the lane's runs of a matrix lie.
  struct Places {
    char* start;
    uint32_t row_bytes;
    int size;

    __device__ __forceinline__ Places(const ChainEpilogue& epilogue, const void* data, int64_t row_stride, int element_bytes, int row)
        : start(settled(static_cast<char*>(const_cast<void*>(data)) + (row * row_stride + epilogue.quad_lane_ * epilogue.step_.run_stride()) * element_bytes)),
          row_bytes(static_cast<uint32_t>(row_stride) * element_bytes),
          size(element_bytes) {}
    __device__ __forceinline__ char* at(int rows_below, uint32_t column) const { return start + column * size + uint64_t{row_bytes} * rows_below; }
  };

  __device__ __forceinline__ Places places_in(const OutputRows& matrix, int size) const { return {*this, matrix.data, matrix.row_stride, size, row_}; }

  template <class Element>
  __device__ __forceinline__ void store_group(const Places& places, int group, uint32_t column) const {
    for_each_row(group, [&](const Run& values, int row) {
      const auto run = Vector<float, kRun>::of([&](int i) { return sizeof(Element) == 4 ? copy_of(values[i]) : values[i]; });
      store_if(exists(row), reinterpret_cast<Element*>(places.at(below(row), column)), run.values);
    });
  }

  // With no exchange, each unit moves in turn to the first one's registers. One copy of the code then stays in the
  // instruction cache, and a group's stores run under the next one's arithmetic.
  __device__ __forceinline__ void run_by_units() const {
    const FusedProduct& fused = step_.fused;
    const Places places = places_in(problem_.out, problem_.out_dtype == DType::kFloat32 ? 4 : 2);
    const int units = uniform(tile_.units);
#pragma unroll 1
    for (int unit = 0; unit < units; ++unit) {
      const int columns[] = {tile_.columns[2 * unit], tile_.columns[2 * unit + 1]};
#pragma unroll
      for (int from = 0; from < kTileGroups; ++from) {
        if (from / 2 == unit) scale_and_shift(from % 2, from);
      }
      const bool rotates = columns[0] < fused.rotation.columns;
      if (rotates) rotate(tile_.across * kTileUnits + unit);
#pragma unroll
      for (int group = 0; group < 2; ++group) {
        if (group == 1 && fused.is_gated) break;
        with_activation([&](auto function) {
#pragma unroll
          for (int i = 0; i < kRun * kRows; ++i) at(i / kRun, group, i % kRun) = function(at(i / kRun, group, i % kRun));
        });
        if (group == 0 && fused.is_gated) gate(0);
        with_float_or<T>(problem_.out_dtype, [&]<class Element>(Element) { store_group<Element>(places, group, columns[group]); });
      }
    }
  }

  // Rows past the end repeat another.
  template <class Element>
  struct Residual {
    const ChainEpilogue& epilogue;
    Places places;

    __device__ __forceinline__ explicit Residual(const ChainEpilogue& of)
        : epilogue(of),
          places(of, of.step_.fused.norm.residual.data, of.step_.fused.norm.residual.row_stride, sizeof(Element), min(of.row_, of.rows_ - 1)) {}
    __device__ __forceinline__ LoadedRun<Element> load(int row, int group) const {
      return LoadedRun<Element>::from(reinterpret_cast<Element*>(places.at(epilogue.exists(row) ? below(row) : 0, epilogue.tile_.columns[group])));
    }
  };

  // The accumulators leave registers for few loads at once.
  template <class Element>
  __device__ __forceinline__ void add_residual(Element) {
    constexpr int kAtOnce = 2 * kRows / sizeof(Element);
    const Residual<Element> residual(*this);
    for_each_group([&](int group) {
#pragma unroll
      for (int first = 0; first < kRows; first += kAtOnce) {
        LoadedRun<Element> runs[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) runs[i] = residual.load(first + i, group);
#pragma unroll
        for (int i = 0; i < kAtOnce * kRun; ++i) at(first + i / kRun, group, i % kRun) += runs[i / kRun][i % kRun];
      }
    });
  }

  __device__ __forceinline__ void store(const OutputRows& matrix, DType dtype) const {
    if (matrix.row_stride == 0) return;
    with_float_or<T>(dtype, [&]<class Element>(Element) {
      const Places places = places_in(matrix, sizeof(Element));
      for_each_group([&](int group) { store_group<Element>(places, group, tile_.columns[group]); });
    });
  }

  // Lane i of a quad speaks for row i.
  __device__ __forceinline__ float own_of(const float (&rows)[kRows]) const {
    const int lane = quad_lane_;
    return lane < 2 ? (lane == 0 ? rows[0] : rows[1]) : (lane == 2 ? rows[2] : rows[3]);
  }
  __device__ __forceinline__ static void spread(float own, float (&rows)[kRows]) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) rows[row] = __shfl_sync(kAllLanes, own, row, 4);
  }

  // Leaves this tile's numbers for the lane's row, and calls take(tile, its numbers) for each tile, in order.
  template <int kEach, class Take>
  __device__ __forceinline__ void exchange(uint32_t* scratch, const float (&own)[kEach], const Take& take) const {
    constexpr int kAtOnce = 4 / kEach;  // Packets.
    const int words = step_.order.columns * kEach;
    scratch += int64_t{row_ + below(quad_lane_)} * step_.words_for(kEach);
#pragma unroll
    for (int i = 0; i < kEach; ++i) store_relaxed(scratch + tile_.across * kEach + i, ~__float_as_uint(own[i]));
#pragma unroll 1
    for (int first = 0; first < words; first += 4 * kAtOnce) {
      Packet packets[kAtOnce] = {};
      spin_until([&] {
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          if (first + 4 * i < words) packets[i] = load_relaxed_packet(scratch + first + 4 * i);
        }
        bool have_come = true;
#pragma unroll
        for (int i = 0; i < 4 * kAtOnce; ++i) have_come &= first + i >= words || packets[i / 4].values[i % 4] != 0;
        return __all_sync(kAllLanes, have_come);
      });
#pragma unroll
      for (int i = 0; i < 4 * kAtOnce; i += kEach) {
        float numbers[kEach];
#pragma unroll
        for (int j = 0; j < kEach; ++j) numbers[j] = __uint_as_float(~packets[i / 4].values[i % 4 + j]);
        if (first + i < words) take((first + i) / kEach, numbers);
      }
    }
  }

  __device__ __forceinline__ float sum_of_own_row(float (&rows)[kRows]) const {
#pragma unroll
    for (float& row : rows) row = quad_sum(row);
    return own_of(rows);
  }

  // Moments are taken about each tile's own mean, so a large mean costs no accuracy.
  __device__ __forceinline__ void normalize() {
    const FusedNorm& norm = step_.fused.norm;
    const float share = __fdividef(1, static_cast<float>(tile_.units * kUnitColumns));
    float mean = 0;
    if (!norm.is_rms) {
      float rows[kRows] = {};
      for_each_value([&](float value, int row) { rows[row] += value; });
      mean = sum_of_own_row(rows) * share;
      spread(mean, rows);
      for_each_value([&](float& value, int row) { value -= rows[row]; });
    }
    float unit = 1, squares = 0;
#pragma unroll 1
    while (true) {
      float rows[kRows] = {};
      for_each_value([&](float value, int row) { rows[row] = fmaf(value, value, rows[row]); });
      squares = sum_of_own_row(rows);
      const bool overflows = squares == INFINITY && unit == 1;
      if (!__any_sync(kAllLanes, overflows)) break;
      if (overflows) unit = kOverflowUnit<float>;
      spread(overflows ? unit : 1, rows);
      for_each_value([&](float& value, int row) { value *= rows[row]; });
    }
    const float back = unit == 1 ? 1 : 1 / kOverflowUnit<float>;
    float deviation = squares * share;
    asm("sqrt.approx.f32 %0, %0;" : "+f"(deviation));

    // Sums about this tile's mean, and again in a unit that cannot overflow. float64 would wait for the tensor cores.
    constexpr float kUnit = kOverflowUnit<float>;
    const int width = static_cast<int>(problem_.columns);
    const float inverse_width = __fdividef(1, static_cast<float>(width));
    float shift = 0, spreads = 0, shrunk = 0;
    exchange(step_.moments, {mean, deviation * back}, [&](int tile, const float(&moments)[2]) {
      const float weight = static_cast<float>(min(width - tile * kChainColumns, kChainColumns)) * inverse_width;
      const float apart = moments[0] - mean;
      const auto square = [&](float a, float b) { return weight * (a * a + b * b); };
      shift += weight * apart;
      spreads += square(apart, moments[1]);
      shrunk += square(apart * kUnit, moments[1] * kUnit);
    });
    const float factor = spreads < INFINITY ? rsqrtf(spreads - shift * shift + norm.epsilon)
                                            : rsqrtf(shrunk - shift * kUnit * (shift * kUnit)) * kUnit;
    float factors[kRows], shifts[kRows];
    spread(factor * back, factors);
    spread(-shift * factor, shifts);
    for_each_group([&](int group) {
      with_terms(group, group, TileTerms::kNormScale, TileTerms::kNormBias, [&](float value, int row, float scale, float bias) {
        return fmaf(fmaf(value, factors[row], shifts[row]), scale, bias);
      });
    });
  }

  // An interleaved unit, or else one group.
  __device__ __forceinline__ void mix(int group) const {
    if (!step_.is_interleaved()) return for_each_row(group, [](Run& values, int) { mix_run(values); });
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      auto block = Vector<float, kMixedChannels>::of([&](int i) { return at(row, group + i / kRun, i % kRun); });
      hadamard(block.values);
#pragma unroll
      for (int i = 0; i < kMixedChannels; ++i) at(row, group + i / kRun, i % kRun) = block.values[i];
    }
  }

  __device__ __forceinline__ void quantize() {
    const QuantizedRows& quantized = step_.fused.quantized;
    if (quantized.form.is_mixed) {
      for_each_group([&](int group) { if (group % 2 == 0) mix(group); });
    }
    float rows[kRows] = {};
    for_each_value([&](float value, int row) { rows[row] = greater_magnitude(rows[row], value); });
#pragma unroll
    for (float& row : rows) {
      row = greater_magnitude(row, __shfl_xor_sync(kAllLanes, row, 1));
      row = greater_magnitude(row, __shfl_xor_sync(kAllLanes, row, 2));
    }
    float largest = 0;
    exchange(step_.largest, {own_of(rows)},
             [&](int, const float(&other)[1]) { largest = greater_magnitude(largest, other[0]); });
    // quantize_scale(), with no call of a division's slow path.
    const float inverse_limit = quantized.form.dtype == DType::kInt8 ? 1 / kInt8Limit : 1 / kFloat8Limit;
    const float scale = greater_magnitude(4 * FLT_MIN, largest * inverse_limit);
    if (tile_.across == 0 && exists(quad_lane_)) {
      quantized.scales[row_ + below(quad_lane_)] = quantized.form.stored(scale);
    }
    spread(__fdividef(1, scale), rows);
    const Places places = places_in({quantized.values, step_.fused.width()}, 1);
    const auto store_bytes = [&]<class Byte>(Byte) {
      for_each_group([&](int group) {
        for_each_row(group, [&](const Run& values, int row) {
          store_if(exists(row), places.at(below(row), tile_.columns[group]), pack_bytes<Byte>(values, rows[row]));
        });
      });
    };
    quantized.form.dtype == DType::kInt8 ? store_bytes(int8_t{}) : store_bytes(Float8{});
  }

  ChainSums& sums_;
  const ChainStep& step_;
  const LinearProblem& problem_;
  const ChainTile& tile_;
  const TileTerms& terms_;
  const int row_;    // The lane's first.
  const int rows_ = static_cast<int>(problem_.rows), quad_lane_ = thread_index() % 4;
  uint32_t groups_;  // A bit for each that holds results.
};

}  // namespace serrate::cuda
