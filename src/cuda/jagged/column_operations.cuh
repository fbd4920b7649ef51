// What the column kernel computes. An operation keeps a small state for each column, and has:
//   kInputs             how many jagged tensors its statistic reads
//   kWritesRows         whether it writes a jagged tensor, by apply(), rather than one row a segment
//   add(state, x, y)    takes in several rows; one past the end holds kAbsent in x and in y
//   merge(a, b)         joins the states of earlier and later rows
//   finish(state, ...)  prepares the state for apply(), or leaves the segment's result in `first`
#pragma once

#include <limits>

#include "cuda/jagged/values.cuh"

namespace serrate::cuda {

template <class W>
struct alignas(2 * sizeof(W)) ColumnState {
  W first;
  W second;
};

template <class W>
inline constexpr W kLowest = -std::numeric_limits<W>::infinity();

__device__ __forceinline__ float max_or_nan(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

__device__ __forceinline__ double max_or_nan(double a, double b) { return a > b || a != a ? a : b; }

template <class W>
__device__ __forceinline__ bool ties(W a, W b) {
  return a == b || (a != a && b != b);
}

// What finish() may use. `summary` is the segment's gradient, where there is one.
template <class W>
struct ColumnEnd {
  W rows;
  W summary;
  bool is_mean;
};

template <class T>
struct SumOperation {
  using W = Wide<T>;
  using State = ColumnState<W>;
  static constexpr int kInputs = 1;
  static constexpr bool kWritesRows = false;
  static constexpr bool kReadsSummary = false;
  static constexpr W kAbsent = 0;

  template <int kRows>
  __device__ __forceinline__ static void add(State& state, const W (&x)[kRows], const W (&)[kRows], int) {
#pragma unroll
    for (const W value : x) state.first += value;
  }
  __device__ __forceinline__ static State merge(State a, State b) { return {a.first + b.first, 0}; }
  __device__ __forceinline__ static State finish(State state, ColumnEnd<W> end) {
    return {end.is_mean && end.rows > 0 ? state.first / end.rows : state.first, 0};
  }
};

template <class T>
struct MaxOperation : SumOperation<T> {
  using W = Wide<T>;
  using State = ColumnState<W>;
  static constexpr W kAbsent = kLowest<W>;

  template <int kRows>
  __device__ __forceinline__ static void add(State& state, const W (&x)[kRows], const W (&)[kRows], int) {
#pragma unroll
    for (const W value : x) state.first = max_or_nan(state.first, value);
  }
  __device__ __forceinline__ static State merge(State a, State b) { return {max_or_nan(a.first, b.first), 0}; }
  __device__ __forceinline__ static State finish(State state, ColumnEnd<W> end) {
    return {end.rows > 0 ? state.first : 0, 0};
  }
};

// The state is the greatest value so far and the sum of exp(value - greatest).
template <class T>
struct SoftmaxOperation {
  using W = Wide<T>;
  using State = ColumnState<W>;
  static constexpr int kInputs = 1;
  static constexpr bool kWritesRows = true;
  static constexpr bool kReadsSummary = false;
  static constexpr W kAbsent = kLowest<W>;

  __device__ __forceinline__ static W exponential(W value) {
    if constexpr (sizeof(T) == 2) {
      float result;
      asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value * 1.44269504f));
      return result;
    } else {
      return exp(value);
    }
  }
  // -inf - -inf would be NaN.
  __device__ __forceinline__ static W shift_for(W greatest) { return greatest == kLowest<W> ? 0 : greatest; }

  template <int kRows>
  __device__ __forceinline__ static void add(State& state, const W (&x)[kRows], const W (&)[kRows], int) {
    W greatest = state.first;
#pragma unroll
    for (const W value : x) greatest = fmax(greatest, value);
    const W shift = shift_for(greatest);
    W sum = state.second * exponential(state.first - shift);
#pragma unroll
    for (const W value : x) sum += exponential(value - shift);
    state = {greatest, sum};
  }
  __device__ __forceinline__ static State merge(State a, State b) {
    const W greatest = fmax(a.first, b.first);
    const W shift = shift_for(greatest);
    return {greatest, a.second * exponential(a.first - shift) + b.second * exponential(b.first - shift)};
  }
  __device__ __forceinline__ static State finish(State state, ColumnEnd<W>) {
    return {shift_for(state.first), state.second == 0 ? 0 : 1 / state.second};
  }
  __device__ __forceinline__ static W apply(State state, W x, W) { return exponential(x - state.first) * state.second; }
};

// x is the gradient and y the softmax.
template <class T>
struct SoftmaxBackwardOperation : SumOperation<T> {
  using W = Wide<T>;
  using State = ColumnState<W>;
  static constexpr int kInputs = 2;
  static constexpr bool kWritesRows = true;

  template <int kRows>
  __device__ __forceinline__ static void add(State& state, const W (&x)[kRows], const W (&y)[kRows], int) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) state.first += x[i] * y[i];
  }
  __device__ __forceinline__ static W apply(State state, W x, W y) { return y * (x - state.first); }
};

// The gradient of a sum or a mean.
template <class T>
struct SpreadOperation : SumOperation<T> {
  using W = Wide<T>;
  using State = ColumnState<W>;
  static constexpr int kInputs = 0;
  static constexpr bool kWritesRows = true;
  static constexpr bool kReadsSummary = true;

  __device__ __forceinline__ static State finish(State, ColumnEnd<W> end) {
    return SumOperation<T>::finish({end.summary, 0}, end);
  }
  __device__ __forceinline__ static W apply(State state, W, W) { return state.first; }
};

// The state is the greatest value so far and the count of rows that hold it.
template <class T>
struct MaxBackwardOperation {
  using W = Wide<T>;
  using State = ColumnState<W>;
  static constexpr int kInputs = 1;
  static constexpr bool kWritesRows = true;
  static constexpr bool kReadsSummary = true;
  static constexpr W kAbsent = kLowest<W>;

  template <int kRows>
  __device__ __forceinline__ static void add(State& state, const W (&x)[kRows], const W (&)[kRows], int present) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) state = merge(state, {x[i], i < present ? W{1} : W{0}});
  }
  __device__ __forceinline__ static State merge(State a, State b) {
    const W greatest = max_or_nan(a.first, b.first);
    return {greatest, (ties(a.first, greatest) ? a.second : 0) + (ties(b.first, greatest) ? b.second : 0)};
  }
  __device__ __forceinline__ static State finish(State state, ColumnEnd<W> end) {
    return {state.first, end.summary / state.second};
  }
  __device__ __forceinline__ static W apply(State state, W x, W) { return ties(x, state.first) ? state.second : 0; }
};

}  // namespace serrate::cuda
