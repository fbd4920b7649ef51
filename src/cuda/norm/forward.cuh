// The row norm: the one kernel behind LayerNorm, RMSNorm and every fused form.
//
// Work      Part of a warp, a block or a cluster holds a row in registers (row_split.hpp), so memory is read once.
//           A source functor makes the row and a sink stores it.
// Moments   The first reduction finds a pivot near the mean. The second sums the differences from it and their
//           squares, which gives the variance and what rounding took from the mean. For a 16-bit row whose mean is
//           within its deviation, 0 is near enough, which saves a reduction.
// Overflow  If the pivot's square or the squares' sum overflows, the row is shrunk by a power of two and summed again.
// Passes    A row too long for that is cut into chunks. One launch leaves each chunk's moments in the workspace
//           and the next merges them; an int8 result needs a launch between the two for its largest magnitude.
#pragma once

#include "core/math/overflow_unit.hpp"
#include "core/math/quantize.hpp"
#include "core/math/refined_root.hpp"
#include "cuda/norm/fragment.cuh"
#include "cuda/ptx/fault.cuh"
#include "cuda/ptx/grid_order.cuh"

namespace serrate::cuda {

enum class NormPass : int32_t { kWhole, kMoments, kLargest, kResult };

// Of the differences from `pivot`.
template <class Real>
struct Moments {
  Real pivot;
  Real sum;
  Real squares;
  Real unit;  // What the row was multiplied by first: 1 or kOverflowUnit.

  __device__ __forceinline__ Moments in_unit(Real other) const {
    const Real ratio = other == unit ? 1 : other == 1 ? 1 / kOverflowUnit<Real> : kOverflowUnit<Real>;
    return {pivot * ratio, sum * ratio, squares * ratio * ratio, other};
  }
};

template <class Real>
struct ChunkSummary {
  Moments<Real> moments;
  uint32_t largest;  // The bits of a float32 magnitude: as integers they sort with NaN on top.
};

struct NormCall {
  RowSplit split;
  NormPass pass;
  bool runs_backwards;    // Starts with the end, which the pass or the kernel before left in L2.
  uint32_t blocks_ahead;  // A block asks L2 for the input of the block this far on, whole clusters away; or 0.
  uint32_t first_wave;    // These blocks ask for their own, while the grid before them ends.
  Eviction eviction;
  double inverse_width;
  void* summaries;  // [rows, chunks].
  FaultSink faults;
  NormProblem problem;
};

// residual + dropout(x + x_bias).
struct TensorSource {
  template <class Config>
  __device__ __forceinline__ static void load(const NormCall& call, const Fragment<Config>& fragment, bool,
                                              Values<Config>& values) {
    const NormProblem& problem = call.problem;
    const uint64_t kept = fragment.draw(problem.dropout, problem.width);
    const auto x = fragment.load(fragment.chunk_in(problem.x));
    const bool is_plain = !Config::kGeneral || !(problem.x_bias || problem.dropout);
    if (problem.residual && is_plain) {
      const auto residual = fragment.load(fragment.chunk_in(problem.residual));
      fragment.combine(values, x, Replace());
      return fragment.combine(values, residual, Plus());
    }
    if (is_plain) return fragment.combine(values, x, Replace());
    // No registers are free to receive the residual yet.
    if (problem.residual) fragment.prefetch(fragment.chunk_in(problem.residual));
    fragment.combine(values, x, Replace());
    fragment.combine(values, problem.x_bias, Plus());
    fragment.drop(values, problem.dropout, kept);
    if (problem.residual) fragment.combine(values, fragment.load(fragment.chunk_in(problem.residual)), Plus());
  }

  template <class Config>
  __device__ __forceinline__ static void prefetch(const NormProblem& problem, const Fragment<Config>& fragment) {
    fragment.prefetch(fragment.chunk_in(problem.x));
    if (problem.residual) fragment.prefetch(fragment.chunk_in(problem.residual));
  }
};

// The sum of the look-ups. One with a bad id is left out.
struct LookupSource {
  template <class Config>
  __device__ __forceinline__ static void load(const NormCall& call, const Fragment<Config>& fragment, bool is_leader,
                                              Values<Config>& values) {
    // Each id is read while the row before is on its way.
    int64_t next = call.problem.lookups[0].id(fragment.row);
#pragma unroll 1
    for (int i = 0; i < call.problem.lookup_count; ++i) {
      const Lookup& lookup = call.problem.lookups[i];
      const int64_t id = next;
      if (i + 1 < call.problem.lookup_count) next = call.problem.lookups[i + 1].id(fragment.row);
      if (lookup.holds(id)) {
        const auto* entry = static_cast<const typename Config::Element*>(lookup.table) + id * lookup.entry_stride;
        fragment.combine(values, fragment.template load<Reuse::kExpected>(entry + fragment.start), Plus());
      } else if (is_leader) {
        report_fault(call.faults, {bad_id(i), 0, fragment.row, id});
      }
    }
  }

  template <class Config>
  __device__ __forceinline__ static void prefetch(const NormProblem&, const Fragment<Config>&) {}
};

template <class Config>
struct RowNorm {
  using Real = typename Config::Real;
  static constexpr bool kMayOverflow = Config::kGeneral || !std::is_same_v<typename Config::Element, Half>;
  static constexpr Real kUnit = kOverflowUnit<Real>;
  static constexpr bool kTriesZero = sizeof(typename Config::Element) == 2 && !Config::kPasses;

  const NormCall& call;
  const Group& group;
  const Fragment<Config>& fragment;
  uint32_t chunk;
  bool is_leader;  // Of a group that has a row.

  __device__ __forceinline__ ChunkSummary<Real>* summaries() const {
    return static_cast<ChunkSummary<Real>*>(call.summaries) + fragment.row * call.split.chunks;
  }

  __device__ __forceinline__ static void shrink(Values<Config>& values, Moments<Real>& moments) {
#pragma unroll
    for (int i = 0; i < Config::kValues; ++i) values[i] *= kUnit;
    moments.pivot *= kUnit;
    moments.unit = kUnit;
  }

  // Leaves the differences from the pivot in `values`, in the moments' unit.
  __device__ __forceinline__ Moments<Real> measure(Values<Config>& values) const {
    const bool is_part = Config::kPasses && call.pass == NormPass::kMoments;
    const Real count = static_cast<Real>(is_part ? fragment.columns : call.problem.width);
    const Real inverse = is_part ? __fdividef(1, static_cast<float>(count)) : static_cast<Real>(call.inverse_width);
    Moments<Real> moments{0, 0, 0, 1};
    const auto find_pivot = [&](int buffer) {
      Real halves[2] = {};
#pragma unroll
      for (int i = 0; i < Config::kValues; ++i) halves[i % 2] += values[i];
      Real total[1] = {halves[0] + halves[1]};
      group.sum(total, buffer);
      const Real estimate = total[0] * inverse;
      moments.pivot = fma(fma(-estimate, count, total[0]), inverse, estimate);  // As exact as a division.
    };
    const auto sum_differences = [&](int buffer) {
      Real sums[2] = {};
#pragma unroll
      for (int i = 0; i < Config::kValues; ++i) {
        sums[0] += values[i];
        sums[1] += values[i] * values[i];
      }
      group.sum(sums, buffer);
      moments.sum = sums[0];
      moments.squares = sums[1];
    };
    // In a large, nearly constant row, the pivot's error outweighs the spread, which would be lost beside it.
    const auto is_off_centre = [&] {
      return !call.problem.is_rms & (2 * inverse * moments.sum * moments.sum > moments.squares);
    };
    if (!call.problem.is_rms) {
      bool is_centred = false;
      if constexpr (kTriesZero) {
        sum_differences(0);
        is_centred = (moments.squares < INFINITY) & !is_off_centre();
        if (__all_sync(kAllLanes, is_centred)) return moments;
      }
      find_pivot(0);
      const bool is_far = !(moments.pivot * moments.pivot < INFINITY);
      if (kMayOverflow && __any_sync(kAllLanes, is_far)) [[unlikely]] {
        if (is_far) shrink(values, moments);
        find_pivot(1);
      }
      if (is_centred) moments.pivot = 0;  // A row's bits must not depend on its neighbours.
      fragment.subtract(values, moments.pivot);
    }
    sum_differences(0);
    if (!kMayOverflow || !__any_sync(kAllLanes, (moments.squares == INFINITY) | is_off_centre())) [[likely]] {
      return moments;
    }
    int buffer = 1;
    if (__any_sync(kAllLanes, moments.squares == INFINITY)) {
      if (moments.squares == INFINITY && moments.unit == 1) shrink(values, moments);
      sum_differences(buffer--);
    }
    if (__any_sync(kAllLanes, is_off_centre())) {
      const Real centre = is_off_centre() ? fma(moments.sum, inverse, moments.pivot) : moments.pivot;
      fragment.subtract(values, centre - moments.pivot);
      moments.pivot = centre;
      sum_differences(buffer);
    }
    return moments;
  }

  // The chunks' moments, each moved to the pivot of the whole row.
  __device__ __forceinline__ Moments<Real> merge_in(Real unit) const {
    const auto count = [&](uint32_t i) { return static_cast<Real>(call.split.columns_of(i)); };
    const auto part_at = [&](uint32_t i) {
      return kMayOverflow ? summaries()[i].moments.in_unit(unit) : summaries()[i].moments;
    };
    const Real origin = part_at(0).pivot;  // So that a constant row gets its own value.
    Real offset[1] = {};
#pragma unroll 1
    for (uint32_t i = group.lane; i < call.split.chunks; i += group.threads)
      offset[0] += count(i) * (part_at(i).pivot - origin);
    group.sum(offset, 1);
    const Real pivot = fma(offset[0], static_cast<Real>(call.inverse_width), origin);
    Real sums[2] = {};
#pragma unroll 1
    for (uint32_t i = group.lane; i < call.split.chunks; i += group.threads) {
      const Moments<Real> part = part_at(i);
      const Real shift = part.pivot - pivot;
      sums[0] += part.sum + count(i) * shift;
      sums[1] += part.squares + shift * (2 * part.sum + count(i) * shift);
    }
    group.sum(sums, 1);
    return {pivot, sums[0], sums[1], unit};
  }

  // As measure(), from the chunks' moments.
  __device__ __forceinline__ Moments<Real> merge(Values<Config>& values) const {
    Moments<Real> moments = merge_in(1);
    if (kMayOverflow && !(fabs(moments.squares) < INFINITY)) [[unlikely]] {
      moments = merge_in(kUnit);
    }
    if (moments.squares < 0) moments.squares = 0;
#pragma unroll
    for (int i = 0; i < Config::kValues; ++i) values[i] *= moments.unit;
    fragment.subtract(values, moments.pivot);
    return moments;
  }

  __device__ __forceinline__ void normalize(Values<Config>& values, const Moments<Real>& moments) const {
    const NormProblem& problem = call.problem;
    const auto inverse_width = static_cast<Real>(call.inverse_width);
    const bool is_shrunk = kMayOverflow && moments.unit != 1;
    const Real spread = moments.squares * inverse_width;
    // Near zero, the differences were rounded more than the pivot was, and their sum would only add noise.
    const bool keeps_pivot =
        problem.is_rms || (moments.pivot * moments.pivot < spread && (!kTriesZero || moments.pivot != 0));
    const Real rest = keeps_pivot ? 0 : moments.sum * inverse_width;
    const Real variance = greater<Real>(spread - rest * rest, 0);
    if (is_leader && chunk == 0) {
      const Real back = is_shrunk ? 1 / kUnit : 1;
      if (problem.mean) fragment.template of_row<Real>(problem.mean) = (moments.pivot + rest) * back;
      if (problem.variance) fragment.template of_row<Real>(problem.variance) = variance * back * back;
    }
    auto epsilon = static_cast<Real>(problem.epsilon);
    // A shrunk epsilon may be 0, which only a constant row would notice.
    if (is_shrunk && variance != 0) epsilon = epsilon * kUnit * kUnit;
    Real factor = inverse_root(variance + epsilon);
    if constexpr (std::is_same_v<typename Config::Element, Real>) {
      factor =
          refined_root(factor, moments.squares, static_cast<Real>(problem.width), inverse_width, epsilon - rest * rest);
    }
#pragma unroll
    for (int i = 0; i < Config::kValues; ++i) values[i] = values[i] * factor - rest * factor;
    fragment.scale_and_shift(values, problem.scale, problem.bias);
  }

  __device__ __forceinline__ void store_quantized(const Values<Config>& values) const {
    uint32_t largest[1] = {};
    if (Config::kPasses && call.pass == NormPass::kResult) {
#pragma unroll 1
      for (uint32_t i = group.lane; i < call.split.chunks; i += group.threads)
        largest[0] = max(largest[0], summaries()[i].largest);
    } else {
#pragma unroll
      for (int i = 0; i < Config::kValues; ++i) {
        if (fragment.holds(i))
          largest[0] = max(largest[0], __float_as_uint(static_cast<float>(values[i])) & 0x7FFFFFFF);
      }
    }
    group.reduce(largest, 0, [](uint32_t a, uint32_t b) { return max(a, b); });
    if (Config::kPasses && call.pass == NormPass::kLargest) {
      if (is_leader) summaries()[chunk].largest = largest[0];
      return;
    }
    const float scale = quantize_scale(__uint_as_float(largest[0]));
    if (is_leader && chunk == 0) fragment.template of_row<float>(call.problem.out_scales) = scale;
    const Quantizer quantizer(scale);
    const auto pack = [&](int packet) {
      Vector<int8_t, Config::kPack> bytes;
#pragma unroll
      for (int i = 0; i < Config::kPack; ++i)
        bytes.values[i] = quantizer(static_cast<float>(values[packet * Config::kPack + i]));
      return bytes;
    };
    fragment.store_as(fragment.template chunk_in<int8_t>(call.problem.out), pack,
                      quantizer(static_cast<float>(values[Config::kValues - 1])));
  }

  // quantize() for values within the scale's range, with the division's reciprocal shared by the row.
  struct Quantizer {
    float scale;
    float inverse;

    __device__ explicit Quantizer(float row_scale) : scale(row_scale), inverse(1 / row_scale) {}
    __device__ __forceinline__ int8_t operator()(float value) const {
      const float estimate = value * inverse;
      return static_cast<int8_t>(__float2int_rn(fmaf(fmaf(-estimate, scale, value), inverse, estimate)));
    }
  };
};

// A kernel with edges or all options needs 80 registers a thread, and the others 64.
SERRATE_HOST_DEVICE constexpr int most_threads(bool is_large) { return is_large ? 768 : 1024; }

struct RowPlace {
  int64_t row;
  uint32_t chunk;
};

__device__ __forceinline__ RowPlace place_of(const NormCall& call, const RowSplit& split, NormPass pass,
                                             const Group& group, uint32_t block) {
  const uint32_t index = call.runs_backwards ? gridDim.x - 1 - block : block;
  if (pass != NormPass::kWhole) {
    // Neighbouring blocks share a chunk of the parameters.
    const auto rows = static_cast<uint32_t>(call.problem.rows);
    return {index % rows, index / rows};
  }
  if (split.is_cluster) return {block / split.chunks, block % split.chunks};
  return {(int64_t{index} << split.log2_groups) + group.index, 0};
}

template <class Config, class Source>
__global__ void __launch_bounds__(most_threads(Config::kGeneral || Config::kEdges), 1)
    norm_kernel(const __grid_constant__ NormCall call) {
  const NormProblem& problem = call.problem;
  constexpr RowSplit kHeadSplit = split_head(Config::kLanes, Config::kEdge);
  const RowSplit split = Config::kLanes > 0 ? kHeadSplit : call.split;
  const Group group(split);
  const NormPass pass = Config::kPasses ? call.pass : NormPass::kWhole;
  const auto [row, chunk] = place_of(call, split, pass, group, blockIdx.x);
  Fragment<Config> fragment(split, group, row, chunk, problem.out ? problem.out : problem.sum);
  fragment.eviction = call.eviction;
  if (row >= problem.rows) fragment.hold_nothing(0);
  const RowNorm<Config> norm{call, group, fragment, chunk, group.lane == 0 && row < problem.rows};
  // A thread can ask for a whole chunk, which spares the other warps of a wide row those instructions.
  const bool asks = !Fragment<Config>::kPrefetchesChunks || group.lane == 0;
  if (blockIdx.x < call.first_wave && asks) Source::prefetch(problem, fragment);
  wait_for_prior_grid();
  let_next_grid_start();

  if (!Config::kPasses && Config::kLanes == 0 && call.blocks_ahead > 0 && asks &&
      blockIdx.x + call.blocks_ahead + 1 < gridDim.x) {
    const RowPlace place = place_of(call, split, pass, group, blockIdx.x + call.blocks_ahead);
    Fragment<Config> later = fragment;
    later.row = place.row;
    later.columns = call.split.columns_of(place.chunk);
    later.start = int64_t{place.chunk} * call.split.chunk_columns;
    Source::prefetch(problem, later);
  }
  if (Config::kLanes > 0 && call.blocks_ahead > 0 && threadIdx.x == 0 && blockIdx.x + call.blocks_ahead < gridDim.x) {
    // The rows of a block are neighbours, and these blocks run backwards.
    constexpr int kElements = kHeadSplit.block_threads() * Config::kEdge;
    const auto* x = static_cast<const typename Config::Element*>(problem.x.data);
    prefetch_bytes_to_l2(x + int64_t{gridDim.x - 1 - blockIdx.x - call.blocks_ahead} * kElements,
                         kElements * sizeof *x);
  }
  Values<Config> values = {};
  Source::load(call, fragment, norm.is_leader, values);
  const bool is_last = pass == NormPass::kWhole || pass == NormPass::kResult;
  if (problem.sum && is_last) fragment.store(fragment.chunk_in(problem.sum), values);
  if (!problem.out) return;
  const auto moments = pass <= NormPass::kMoments ? norm.measure(values) : norm.merge(values);
  if (pass == NormPass::kMoments) {
    if (norm.is_leader) norm.summaries()[chunk].moments = moments;
    return;
  }
  norm.normalize(values, moments);
  if constexpr (Config::kInt8) {
    if (!Config::kGeneral || problem.out_scales) return norm.store_quantized(values);
  }
  fragment.store(fragment.chunk_in(problem.out), values);
}

}  // namespace serrate::cuda
