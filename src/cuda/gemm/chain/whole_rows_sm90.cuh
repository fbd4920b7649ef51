// The steps of a chain's epilogue that need whole rows or heads: the norms, and quantising.
//
// Each tile leaves its share in the scratch, and waits for the others'. A word is stored inverted, so that 0 says that
// it has not come. Shares are merged in one order, so a result does not depend on which came first.
#pragma once

#include "core/math/overflow_unit.hpp"
#include "cuda/gemm/chain/tile_sums_sm90.cuh"
#include "cuda/ptx/flags.cuh"

namespace serrate::cuda::chain {

class WholeRows : public TileSums {
 public:
  using TileSums::TileSums;

 protected:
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
    const int words = tile_.row_block == kNoRowBlock ? 0 : step_.order.columns * kEach;
    scratch += int64_t{row_ + below(quad_lane_)} * step_.words_for(kEach);
#pragma unroll
    for (int i = 0; i < kEach && words > 0; ++i)
      store_relaxed(scratch + tile_.across * kEach + i, ~__float_as_uint(own[i]));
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

  // Each tile gives its own mean and deviation. Raw sums serve unless the mean is large or they overflow.
  __device__ __forceinline__ void normalize() {
    const FusedNorm& norm = step_.fused.norm;
    const float share = __fdividef(1, static_cast<float>(tile_.units * kUnitColumns));
    // The values are (x - pivot) * unit, and so are their mean and variance.
    float pivot = 0, unit = 1, rest = 0, variance = 0;
#pragma unroll 1
    for (int tries = 0;; ++tries) {
      clear_unused_groups();
      float sums[kRows] = {}, squares[kRows] = {};
      for_each_value([&](float value, int row) {
        sums[row] += value;
        squares[row] = fmaf(value, value, squares[row]);
      });
      rest = sum_of_own_row(sums) * (norm.is_rms ? 0 : share);
      const float mean_square = sum_of_own_row(squares) * share;
      variance = fmaf(-rest, rest, mean_square);
      const bool overflows = mean_square == INFINITY && unit == 1, is_off_centre = rest * rest > 16 * variance;
      if (tries == 2 || !__any_sync(kAllLanes, overflows || is_off_centre)) [[likely]]
        break;
      const float factor = overflows ? kOverflowUnit<float> : 1, shift = is_off_centre && !overflows ? rest : 0;
      pivot += unit == 1 ? shift : shift * (1 / kOverflowUnit<float>);
      unit *= factor;
      spread(factor, squares);
      spread(-shift, sums);
      for_each_value([&](float& value, int row) { value = fmaf(value, squares[row], sums[row]); });
    }
    const float back = unit == 1 ? 1 : 1 / kOverflowUnit<float>, mean = fmaf(rest, back, pivot);
    float deviation = activations::relu(variance);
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
    spread((pivot - mean - shift) * factor, shifts);
#pragma unroll
    for (int group = 0; group < kTileGroups; ++group) {
      with_terms(group, TileTerms::kNormScale, TileTerms::kNormBias,
                 [&](float value, int row, float scale, float bias) {
                   return fmaf(fmaf(value, factors[row], shifts[row]), scale, bias);
                 });
    }
  }

  // A head has one, two or four units, of which some may lie in the tile before or after. So each unit leaves the
  // length of its rows in the scratch.
  __device__ __forceinline__ bool is_in_normed_head(int unit) const {
    return tile_.row_block != kNoRowBlock && tile_.across * kTileUnits + unit < step_.normed_units();
  }
  __device__ __forceinline__ uint32_t* own_lengths() const {
    return step_.lengths + int64_t{row_ + below(quad_lane_)} * step_.length_words();
  }

  __device__ __forceinline__ void leave_length(int unit) const {
    const auto length_in = [&](float factor) {
      float squares[kRows] = {};
#pragma unroll
      for (int group = 2 * unit; group < 2 * unit + 2; ++group) {
        for_each_value_of(
            group, [&](float value, int row) { squares[row] = fmaf(value * factor, value * factor, squares[row]); });
      }
      float length = sum_of_own_row(squares);
      asm("sqrt.approx.f32 %0, %0;" : "+f"(length));
      return length;
    };
    float length = length_in(1);
    if (__any_sync(kAllLanes, length == INFINITY)) [[unlikely]] {
      const float shrunk = length_in(kOverflowUnit<float>);
      if (length == INFINITY) length = shrunk * (1 / kOverflowUnit<float>);
    }
    store_relaxed(own_lengths() + tile_.across * kTileUnits + unit, ~__float_as_uint(length));
  }

  __device__ __forceinline__ void normalize_head(int unit) const {
    const FusedRotation& rotation = step_.fused.rotation;
    const uint32_t index = tile_.across * kTileUnits + unit;
    const auto is_of_head = [&](uint32_t i) { return (i ^ index % 4) < static_cast<uint32_t>(step_.distance); };
    Packet packet;
    spin_until([&] {
      packet = load_relaxed_packet(own_lengths() + index / 4 * 4);
      bool have_come = true;
#pragma unroll
      for (int i = 0; i < 4; ++i) have_come &= !is_of_head(i) || packet.values[i] != 0;
      return __all_sync(kAllLanes, have_come);
    });
    constexpr float kUnit = kOverflowUnit<float>;
    float squares = 0, shrunk = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float length = is_of_head(i) ? __uint_as_float(~packet.values[i]) : 0;
      squares = fmaf(length, length, squares);
      shrunk = fmaf(length * kUnit, length * kUnit, shrunk);
    }
    const float share = __fdividef(0.5F, static_cast<float>(rotation.pairs));
    float factors[kRows];
    spread(
        squares < INFINITY ? rsqrtf(fmaf(squares, share, rotation.query_norm.epsilon)) : rsqrtf(shrunk * share) * kUnit,
        factors);
#pragma unroll
    for (int group = 2 * unit; group < 2 * unit + 2; ++group) {
      with_terms(group, TileTerms::kNormScale, TileTerms::kNormScale,
                 [&](float value, int row, float scale, float) { return value * factors[row] * scale; });
    }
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

  // Of the lane's row.
  __device__ __forceinline__ float find_scale() const {
    clear_unused_groups();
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
    const float inverse_limit = step_.fused.quantized.form.dtype == DType::kInt8 ? 1 / kInt8Limit : 1 / kFloat8Limit;
    return greater_magnitude(4 * FLT_MIN, largest * inverse_limit);
  }

  __device__ __forceinline__ void store_scale(float scale) const {
    const QuantizedRows& quantized = step_.fused.quantized;
    if (tile_.across == 0 && exists(quad_lane_))
      quantized.scales[row_ + below(quad_lane_)] = quantized.form.stored(scale);
  }

  // If it must find the scales, it calls has_scales() once it waits for no other tile.
  template <class HasScales>
  __device__ __forceinline__ void quantize(const HasScales& has_scales) {
    const QuantizedRows& quantized = step_.fused.quantized;
    if (quantized.form.is_mixed) {
      for_each_group([&](int group) {
        if (group % 2 == 0) mix(group);
      });
    }
    float scale = quantized.fixed_scale;
    if (scale == 0) {
      scale = find_scale();
      has_scales();
    }
    store_scale(scale);
    float rows[kRows];
    spread(__fdividef(1, scale), rows);
    const Places places = places_in({quantized.values, step_.fused.width()}, 1);
    const auto store_bytes = [&]<class Byte>(Byte) {
      for_each_group([&](int group) {
        const uint32_t column = tile_.columns[group];
        for_each_row(group, [&](const Run& values, int row) {
          store_if(exists(row), places.at(below(row), column), pack_bytes<Byte>(values, rows[row]));
        });
      });
    };
    quantized.form.dtype == DType::kInt8 ? store_bytes(int8_t{}) : store_bytes(Float8{});
  }
};

}  // namespace serrate::cuda::chain
