// A chain's epilogue: a warp finishes its rows of a tile where they lie. T is the 16-bit type.
// Chains that normalise heads have a kernel of their own, as that code would make the other epilogues spill.
#pragma once

#include "cuda/gemm/chain/whole_rows_sm90.cuh"
#include "cuda/gemm/epilogue.cuh"

namespace serrate::cuda::chain {

template <class T, bool kMayNormHeads>
class ChainEpilogue : public WholeRows {
 public:
  using WholeRows::WholeRows;

  // A lone warp pays some 30 cycles for each branch, so the usual cases have code of their own with none.
  template <class HasScales>
  __device__ __forceinline__ void run(const HasScales& has_scales) {
    const auto gelu = [](float x) { return gelu_for<T>(x); };
    const auto same = [](float x) { return x; };
    switch (step_.form) {
      case Form::kPlain:
        return stream<Pairing::kNone>(same);
      case Form::kGelu:
        return stream<Pairing::kNone>(gelu);
      case Form::kGeluToFloat8:
        return stream_gelu_to_float8();
      case Form::kGatedGelu:
        return stream<Pairing::kGate>(gelu);
      case Form::kGatedSilu:
        return stream<Pairing::kGate>([](float x) { return activations::silu(x); });
      case Form::kRotated:
#pragma unroll
        for (int unit = 0; unit < kTileUnits && kMayNormHeads; ++unit) {
          scale_and_shift<true>(2 * unit);
          scale_and_shift<true>(2 * unit + 1);
          if (is_in_normed_head(unit)) leave_length(unit);
        }
        return stream<true, Pairing::kRotation>(same);
      default:
        return run_in_passes(has_scales);
    }
  }

 private:
  using Form = ChainStep::Form;
  enum class Pairing { kNone, kGate, kRotation };

  template <bool kScaled>
  __device__ __forceinline__ void scale_and_shift(int group) const {
    float scales[kRows] = {};
#pragma unroll
    for (int row = 0; row < kRows && kScaled; ++row)
      scales[row] = terms_.row_scale[(row_ & kChainRows - 1) + below(row)];
    with_terms(group, TileTerms::kColumnScale, TileTerms::kBias, [&](float value, int row, float scale, float bias) {
      return kScaled ? fmaf(value * scales[row], scale, bias) : value + bias;
    });
  }

  // Calls body(function), unless there is no activation.
  template <class Body>
  __device__ __forceinline__ void with_activation(const Body& body) const {
    const Activation activation = problem_.activation;
    if (activation == Activation::kNone) return;
    if (activation == Activation::kGelu) return body([](float x) { return gelu_for<T>(x); });
    if (activation == Activation::kSilu) return body([](float x) { return activations::silu(x); });
    if (activation == Activation::kGeluTanh) return body([](float x) { return activations::gelu_tanh(x); });
    body([](float x) { return activations::relu(x); });
  }

  __device__ __forceinline__ void gate(int group) const {
#pragma unroll
    for (int i = 0; i < kRun * kRows; ++i) at(i / kRun, group, i % kRun) *= at(i / kRun, group + 1, i % kRun);
  }

  __device__ __forceinline__ void rotate(int group) const {
    const uint32_t unit = tile_.across * kTileUnits + group / 2;
    const FusedRotation& rotation = step_.fused.rotation;
    const uint32_t pair = (unit - step_.distance.divide(unit) * step_.distance) * kGroupColumns + quad_lane_ * kRun;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const uint32_t token = row_ + below(row);
      const uint32_t angle = (token - step_.positions.divide(token) * step_.positions) * rotation.pairs + pair;
      const auto cos = LoadedRun<float>::cached(rotation.cos + angle),
                 sin = LoadedRun<float>::cached(rotation.sin + angle);
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const float turned = at(row, group, i) * sin[i];
        at(row, group, i) = fmaf(at(row, group, i), cos[i], -at(row, group + 1, i) * sin[i]);
        at(row, group + 1, i) = fmaf(at(row, group + 1, i), cos[i], turned);
      }
    }
  }

  // Finishes and stores one group after another, so that the stores run under the arithmetic. The result is of type T.
  template <bool kScaled, Pairing kPairing, class Function>
  __device__ __forceinline__ void stream(const Function& function) const {
    const Places places = places_in(problem_.out, sizeof(T));
#pragma unroll
    for (int group = 0; group < kTileGroups; group += 2) {
      if (group > 0 && !has(group)) break;
      const int columns[] = {tile_.columns[group], tile_.columns[group + 1]};
      if constexpr (kMayNormHeads && kPairing == Pairing::kRotation) {
        if (is_in_normed_head(group / 2)) normalize_head(group / 2);
      } else {
        scale_and_shift<kScaled>(group);
        if (kPairing != Pairing::kNone) scale_and_shift<kScaled>(group + 1);
      }
      if (kPairing == Pairing::kRotation && columns[0] < step_.fused.rotation.columns && tile_.row_block != kNoRowBlock)
        rotate(group);
      for_each_value_of(group, [&](float& value, int) { value = function(value); });
      if (kPairing == Pairing::kGate) gate(group);
      store_group<T>(places, group, columns[0]);
      if (kPairing == Pairing::kGate) continue;
      if (kPairing == Pairing::kNone) scale_and_shift<kScaled>(group + 1);
      for_each_value_of(group + 1, [&](float& value, int) { value = function(value); });
      store_group<T>(places, group + 1, columns[1]);
    }
  }

  template <Pairing kPairing, class Function>
  __device__ __forceinline__ void stream(const Function& function) const {
    problem_.is_quantized() ? stream<true, kPairing>(function) : stream<false, kPairing>(function);
  }

  __device__ __forceinline__ void stream_gelu_to_float8() const {
    const QuantizedRows& quantized = step_.fused.quantized;
    store_scale(quantized.fixed_scale);
    const float factor = __fdividef(1, quantized.fixed_scale);
    const Places places = places_in({quantized.values, problem_.columns}, 1);
#pragma unroll
    for (int group = 0; group < kTileGroups; group += 2) {
      if (group > 0 && !has(group)) break;
      uint2 bytes[2][kRows];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        scale_and_shift<true>(group + half);
        for_each_row(group + half, [&](Run& values, int row) {
          activations::transform<gelu_for_float8>(values);
          bytes[half][row] = pack_bytes<Float8>(values, factor);
        });
      }
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        store_if(exists(row), places.at(below(row), tile_.columns[group]),
                 uint4{bytes[0][row].x, bytes[0][row].y, bytes[1][row].x, bytes[1][row].y});
      }
    }
  }

  template <class HasScales>
  __device__ __forceinline__ void run_in_passes(const HasScales& has_scales) {
    const FusedProduct& fused = step_.fused;
    const auto for_all_groups = [](int first, int step, const auto& body) {
#pragma unroll
      for (int group = first; group < kTileGroups; group += step) body(group);
    };
    if (problem_.row_scale) {
      for_all_groups(0, 1, [&](int group) { scale_and_shift<true>(group); });
    } else if (problem_.bias) {
      for_all_groups(0, 1, [&](int group) { scale_and_shift<false>(group); });
    }
    with_activation([&](auto function) {
      const auto apply = [&](int group) {
        for_each_value_of(group, [&](float& value, int) { value = function(value); });
      };
      for_all_groups(0, 2, apply);
      if (!fused.is_gated) for_all_groups(1, 2, apply);
    });
    if (fused.is_gated) {
      for_all_groups(0, 2, [&](int group) { gate(group); });
      groups_ &= 0b010101;
    }
    if (fused.norm.residual.row_stride != 0 && !starts_from_residual(fused)) {
      with_float_or<T>(fused.norm.dtype, [&](auto type) { add_residual(type); });
    }
    if (fused.norm) {
      store<T>(fused.norm.sum, fused.norm.dtype);
      normalize();
    }
    store<T>(problem_.out, problem_.out_dtype);
    if (fused.quantized) quantize(has_scales);
  }
};

}  // namespace serrate::cuda::chain
