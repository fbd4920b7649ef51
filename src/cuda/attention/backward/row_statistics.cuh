// What a row's weights and their gradients are taken against, and how that is recomputed if its lse is coarse.
#pragma once

#include "cuda/attention/backward/work.hpp"
#include "cuda/attention/common/softmax.cuh"

namespace serrate::cuda::backward {

// Weights of a 16-bit type are powers of 2, and float32 ones are powers of e.
template <class T>
struct Base {
  static constexpr bool kIsE = std::is_same_v<T, float>;
  static constexpr float kLogOfE = kIsE ? 1 : kLog2E;

  __device__ __forceinline__ static float power(float x) { return kIsE ? expf(x) : exp2_fast(x); }
  __device__ __forceinline__ static float logarithm(float x) { return kIsE ? logf(x) : log2f(x); }
};

// Scores that take only a scale stay dot products until they become exponents.
__device__ __forceinline__ float pending_scale(const BackwardCall& call) {
  return call.shapes_scores ? 1 : call.problem.forward.scale;
}

// A weight is power((score - shift) * pending_scale * kLogOfE - lse).
struct RowTerms {
  float lse = INFINITY;
  float delta = 0;
  float shift = 0;  // The greatest score, if the row was recomputed.

  // From the forward pass's lse. `dot` is that of the row's `out` and `grad_out`.
  template <class T>
  __device__ __forceinline__ static RowTerms of(float lse, float grad_lse, float dot) {
    return {lse == -INFINITY ? INFINITY : lse * Base<T>::kLogOfE, dot - grad_lse};
  }
};

// What the exponent of the sink's weight is before the lse is taken off. It stays finite, so that the two can cancel.
template <class T>
__device__ __forceinline__ float sink_exponent(const BackwardCall& call, int head, float shift) {
  const ScoreTerm& sinks = call.problem.forward.sinks;
  const float sink = load_as_float<T>(sinks.data, sinks.dtype, head * sinks.head_stride);
  return fminf(fmaxf(fmaf(-shift, pending_scale(call), sink) * Base<T>::kLogOfE, -FLT_MAX), FLT_MAX);
}

template <class T>
__device__ __forceinline__ void keep_sink_term(const BackwardCall& call, int64_t index, int head, RowTerms terms) {
  call.scratch.sink_terms[index] = -Base<T>::power(sink_exponent<T>(call, head, terms.shift) - terms.lse) * terms.delta;
}

template <class T>
__device__ __forceinline__ void keep_row_terms(const BackwardCall& call, int64_t index, int head, RowTerms terms) {
  call.scratch.lse[index] = terms.lse;
  call.scratch.minus_delta[index] = -terms.delta;
  call.scratch.shift[index] = terms.shift;
  if (call.problem.grad_sinks) keep_sink_term<T>(call, index, head, terms);
}

// An online softmax over some of a row's keys, with the gradients of the weights in place of the values.
template <class T>
struct RowSums {
  float peak = -FLT_MAX;  // Finite, so that a row of -inf needs no special case.
  float total = 0;
  float dot = 0;

  __device__ __forceinline__ void raise_peak(const BackwardCall& call, float score) {
    const float before = peak;
    peak = fmaxf(peak, score);
    const float rescale = weight_of(call, before);
    total *= rescale;
    dot *= rescale;
  }

  // The score must not be above the peak.
  __device__ __forceinline__ void add(const BackwardCall& call, float score, float gradient) {
    const float weight = weight_of(call, score);
    total += weight;
    dot = fmaf(weight, gradient, dot);
  }

  __device__ __forceinline__ void merge(const BackwardCall& call, RowSums other) {
    raise_peak(call, other.peak);
    other.raise_peak(call, peak);
    total += other.total;
    dot += other.dot;
  }

  // By a whole warp.
  __device__ __forceinline__ void merge_quad(const BackwardCall& call) {
#pragma unroll
    for (int distance = 1; distance < 4; distance *= 2) {
      const auto fetch = [&](float value) { return __shfl_xor_sync(kAllLanes, value, distance); };
      merge(call, {fetch(peak), fetch(total), fetch(dot)});
    }
  }

  // Once every key is in.
  __device__ __forceinline__ RowTerms terms(const BackwardCall& call, int head, float grad_lse) const {
    const float shift = total == 0 ? 0 : peak;
    const float keys = Base<T>::logarithm(total);
    const float sink = call.problem.forward.sinks ? sink_exponent<T>(call, head, shift) : -INFINITY;
    if (total == 0) return {sink == -INFINITY ? INFINITY : sink, -grad_lse};
    const float top = fmaxf(keys, sink);
    const float lse = top + Base<T>::logarithm(Base<T>::power(keys - top) + Base<T>::power(sink - top));
    return {lse, dot / total * Base<T>::power(keys - lse) - grad_lse, shift};
  }

 private:
  __device__ __forceinline__ float weight_of(const BackwardCall& call, float score) const {
    return Base<T>::power((score - peak) * (pending_scale(call) * Base<T>::kLogOfE));
  }
};

}  // namespace serrate::cuda::backward
