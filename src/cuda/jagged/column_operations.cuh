// What the column kernel computes. An operation keeps a small state for each column, and has:
//   kInputs             how many jagged tensors its statistic reads
//   kWritesRows         whether it writes a jagged tensor, by apply(), rather than one row a segment
//   kWantsGreatest      whether raise(state, the greatest of some rows) comes first, and a Weigher stands for add() and
//   apply() add(state, x, y)    takes in a row merge(a, b)         joins two states finish(state, ...)  prepares the
//   state for apply(), or leaves the segment's result in `first`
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

// It passes over a NaN.
template <class T, int kCount>
__device__ __forceinline__ Vector<T, kCount> greater_of_each(Vector<T, kCount> a, const Vector<T, kCount>& b) {
  if constexpr (sizeof(T) == 2 && kCount > 1) {
    using Pair = std::conditional_t<kIsHalf<T>, __half2, __nv_bfloat162>;
    Pair* const pairs = reinterpret_cast<Pair*>(a.values);
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) pairs[i] = __hmax2(pairs[i], reinterpret_cast<const Pair*>(b.values)[i]);
    return a;
  } else {
    return Vector<T, kCount>::of([&](int i) { return fmax(a[i], b[i]); });
  }
}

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
  static constexpr bool kWantsGreatest = false;
  static constexpr W kAbsent = 0;

  __device__ __forceinline__ static void add(State& state, W x, W) { state.first += x; }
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

  __device__ __forceinline__ static void add(State& state, W x, W) { state.first = max_or_nan(state.first, x); }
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
  static constexpr bool kWantsGreatest = true;
  static constexpr W kAbsent = kIsHalf<T> ? -65504 : std::numeric_limits<W>::lowest();

  __device__ __forceinline__ static W exponential(W value) {
    if constexpr (sizeof(T) == 2) {
      float result;
      asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value * 1.44269504f));
      return result;
    } else {
      return exp(value);
    }
  }

  // exp(value - greatest). For 16 bits that is one multiply-add, in which the rounding of greatest * unit does no harm.
  struct Weigher {
    W unit, shift;

    Weigher() = default;
    __device__ __forceinline__ explicit Weigher(W greatest) : unit(1), shift(greatest) {
      if constexpr (sizeof(T) == 2) {
        // bfloat16's unit has 16 bits, so that product is exact. Where it would overflow, any unit gives 1 or 0.
        unit = kIsHalf<T> ? 1.44269504F : fabsf(greatest) < 0x1p126F ? 0x1.7154p0F : 1;
        shift *= unit;
        asm volatile("" : "+f"(unit), "+f"(shift));  // Or they would be worked out again for each row.
      }
    }
    __device__ __forceinline__ W operator()(W value) const {
      if constexpr (sizeof(T) != 2) return exp(value - shift);
      float power = fmaf(value, unit, -shift);
      asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
      return power;
    }
  };

  // The greatest value is finite even where there is none, as -inf - -inf would be NaN.
  __device__ __forceinline__ static State start(W greatest) { return {fmax(greatest, kAbsent), 0}; }
  __device__ __forceinline__ static void raise(State& state, W value) {
    const W greatest = fmax(state.first, value);
    state = {greatest, state.second * exponential(state.first - greatest)};
  }
  __device__ __forceinline__ static State merge(State a, State b) {
    const W greatest = fmax(a.first, b.first);
    return {greatest, a.second * exponential(a.first - greatest) + b.second * exponential(b.first - greatest)};
  }
  __device__ __forceinline__ static State finish(State state, ColumnEnd<W>) {
    return {state.first, state.second == 0 ? 0 : 1 / state.second};
  }
};

// x is the gradient and y the softmax.
template <class T>
struct SoftmaxBackwardOperation : SumOperation<T> {
  using W = Wide<T>;
  using State = ColumnState<W>;
  static constexpr int kInputs = 2;
  static constexpr bool kWritesRows = true;

  __device__ __forceinline__ static void add(State& state, W x, W y) { state.first += x * y; }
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
  static constexpr bool kWantsGreatest = false;
  static constexpr W kAbsent = kLowest<W>;

  __device__ __forceinline__ static void add(State& state, W x, W) { state = merge(state, {x, 1}); }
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
