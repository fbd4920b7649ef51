// The Hopper kernel's policies for the change to the scores, one for each ScoreKind.
//
// Most blocks take the fast path: their scores stay dot products, and the change is folded into the exponent. A first
// block, a masked one, or one that raises a running maximum takes the slow path, where apply() writes it out.
#pragma once

#include <tuple>

#include "cuda/attention/common/dropout.cuh"
#include "cuda/attention/common/exponents.cuh"
#include "cuda/attention/common/hstu.cuh"
#include "cuda/attention/forward/staged_bias.cuh"

namespace serrate::cuda {

// The other policies derive from this one, and hide what differs.
struct PlainScores {
  static constexpr bool kMakesWholeScores = false;  // The scale is multiplied in before the softmax.
  static constexpr bool kStagesBias = false;
  static constexpr bool kHasRanges = false;  // It follows the MaskRanges, if there are any.
  static constexpr bool kDrops = false;
  static constexpr bool kDescends = false;  // Blocks of keys run from the diagonal down.

  template <class Position>
  __device__ __forceinline__ void begin_q_tile(const Position&) {}

  // Returns the fast path's exponent.
  template <class Scores, class Position>
  __device__ __forceinline__ ScaledExponent begin_block(Scores&, const Position& at) {
    return {at.call.log2_unit};
  }

  // Whether this lane's scores can go through that exponent.
  template <class Scores, class Position>
  __device__ __forceinline__ bool fits(const Scores&, const Position&) const {
    return true;
  }

  // Whether the whole warp's can go through a cheaper one still.
  template <class Scores>
  __device__ __forceinline__ bool are_small(const Scores&, const AttentionCall&) const {
    return false;
  }

  // The slow path. After it, the scores need applied(exponent).
  template <class Scores, class Position, class Exponent>
  __device__ __forceinline__ void apply(Scores&, const Position&, Exponent&, bool) const {}

  template <class Exponent>
  __device__ __forceinline__ static Exponent applied(const Exponent& exponent) {
    return exponent;
  }

  // Calls weigh() with the exponent of the path that was taken.
  template <class Exponent, class Weigh>
  __device__ __forceinline__ static void with_exponent(const Exponent& exponent, bool, bool, Weigh&& weigh) {
    weigh(exponent);
  }

  // Comes after the weights were summed.
  template <class Scores, class Position>
  __device__ __forceinline__ void drop(Scores&, const Position&) const {}
};

// A series stands in for tanh while the scores are small against the cap.
template <class T>
struct SoftCapScores : PlainScores {
  template <class Scores, class Position>
  __device__ __forceinline__ SoftCapExponent begin_block(Scores&, const Position& at) {
    return {at.call.cap_series};
  }

  template <class Scores, class Position>
  __device__ __forceinline__ bool fits(const Scores& scores, const Position& at) const {
    return is_within(scores, at.call.cap_series.reach);
  }

  template <class Scores>
  __device__ __forceinline__ bool are_small(const Scores& scores, const AttentionCall& call) const {
    return __all_sync(kAllLanes, is_within(scores, call.cap_series.near_reach));
  }

  template <class Scores, class Position>
  __device__ __forceinline__ void apply(Scores& scores, const Position& at, SoftCapExponent& exponent,
                                        bool fits) const {
    if (__all_sync(kAllLanes, fits)) return;
    cap_scores<T>(scores, at.call.problem);
    exponent = SoftCapExponent::scaled(at.call.log2_unit);
  }

  template <class Weigh>
  __device__ __forceinline__ static void with_exponent(const SoftCapExponent& exponent, bool, bool are_small,
                                                       Weigh&& weigh) {
    are_small ? weigh(NearlyLinearExponent{exponent.series}) : weigh(exponent);
  }
};

// Away from the diagonal, ALiBi is a straight line. Running down from there puts the highest scores first.
class AlibiScores : public PlainScores {
 public:
  static constexpr bool kDescends = true;

  template <class Position>
  __device__ __forceinline__ void begin_q_tile(const Position& at) {
    alibi_.begin(at.call, at.rows());
  }

  template <int kCount, class Position>
  __device__ __forceinline__ AlibiExponent begin_block(float (&)[kCount], const Position& at) {
    const int distance = distance_of(at);
    const float step = (distance < 0 ? alibi_.slope : -alibi_.slope) * at.call.log2_unit;
    return {at.call.log2_unit,
            step,
            {step * static_cast<float>(distance), step * static_cast<float>(distance - row_gap(at.call))},
            fmaxf(step, 0) * static_cast<float>(column_of(kCount - 1))};
  }

  template <class Scores, class Position>
  __device__ __forceinline__ bool fits(const Scores&, const Position& at) const {
    const int distance = distance_of(at);
    return (alibi_.slope >= 0) & ((distance <= -Position::kKeys) | (distance >= 8));
  }

  template <class Scores, class Position>
  __device__ __forceinline__ void apply(Scores& scores, const Position& at, AlibiExponent&, bool) const {
    subtract_distances(scores, alibi_.slope, distance_of(at), row_gap(at.call));
  }

  __device__ __forceinline__ static ScaledExponent applied(const AlibiExponent& exponent) { return {exponent.unit}; }

  template <class Weigh>
  __device__ __forceinline__ static void with_exponent(const AlibiExponent& exponent, bool is_applied, bool,
                                                       Weigh&& weigh) {
    is_applied ? weigh(applied(exponent)) : weigh(exponent);
  }

 private:
  template <class Position>
  __device__ __forceinline__ int distance_of(const Position& at) const {
    return alibi_.distance + at.first_key();
  }
  __device__ __forceinline__ static int row_gap(const AttentionCall& call) { return 8 >> call.tiling.pack_shift; }

  LaneSlope alibi_;
};

class DropoutScores : public PlainScores {
 public:
  static constexpr bool kDrops = true;

  template <class Position>
  __device__ __forceinline__ void begin_q_tile(const Position& at) {
    const LaneRows rows = at.rows();
    mask_ = AttentionMask(at.call.problem.dropout, uniform(rows.sequence), uniform(rows.head));
    query_ = rows.query[0];
  }

  // Among the exponentials, the draws are cheaper than they are under the product before.
  template <class Scores, class Position>
  __device__ __forceinline__ void drop(Scores& weights, const Position& at) const {
    drop_weights(weights, mask_, query_, at.key);
  }

 private:
  AttentionMask mask_;
  int query_;
};

// Beyond its table's ends, a relative bias is the same for a whole block.
template <class T>
class RelativeScores : public PlainScores {
 public:
  static constexpr bool kMakesWholeScores = true;

  template <class Position>
  __device__ __forceinline__ void begin_q_tile(const Position& at) {
    const LaneRows rows = at.rows();
    entry_ = table_window<4>(at.call.problem, rows, 0).entry;
    head_ = uniform(rows.head);
  }

  template <int kCount, class Position>
  __device__ __forceinline__ AffineExponent begin_block(float (&scores)[kCount], const Position& at) {
    const AttentionProblem& problem = at.call.problem;
    const TableWindow<kCount> window{entry_ + at.key, 2 * problem.relative_radius};
    if (window.is_beyond()) {
      const float term = window.template nearest<T>(problem.relative_bias, head_);
      if (__all_sync(kAllLanes, fabsf(term) <= AffineExponent::kLarge)) return {problem.scale, {term, term}};
    }
    window.template add_to<T>(scores, problem.relative_bias, head_,
                              [&](float score, float term) { return fmaf(score, problem.scale, term); });
    return {};
  }

 private:
  int entry_;  // At key 0.
  int head_;
};

// A bool bias. It is gathered into bits, which takes few registers from the blocks that it leaves alone.
class MaskScores : public PlainScores {
 public:
  static constexpr bool kHasRanges = true;

  template <class Position>
  __device__ __forceinline__ void begin_q_tile(const Position& at) {
    const KeyRange unchanged = at.mask_range().unchanged;
    range_.unchanged = {uniform(unchanged.begin), uniform(unchanged.end)};
  }

  template <int kCount, class Position>
  __device__ __forceinline__ ScaledExponent begin_block(float (&scores)[kCount], const Position& at) {
    if (range_.leaves_alone(at.key, Position::kKeys)) return {at.call.log2_unit};
    if (uniform(int{at.mask_range().is_band()})) {
      const auto [begin, end] = range_.unchanged;
      const int first = at.key + lane_column() - begin;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (static_cast<uint32_t>(first + column_of(i)) >= static_cast<uint32_t>(end - begin)) scores[i] = -INFINITY;
      }
    } else {
      hide(scores, at.call.problem.bias, at.rows(), at.key);
    }
    return {at.call.log2_unit};
  }

 private:
  template <int kCount>
  __device__ __forceinline__ static void hide(float (&scores)[kCount], const ScoreTerm& bias, const LaneRows& rows,
                                              int first_key) {
    constexpr int kLoads = kCount % 32 == 0 ? 16 : 10;
    const auto* head =
        static_cast<const uint8_t*>(bias.data) + rows.sequence * bias.batch_stride + rows.head * bias.head_stride;
    const int key = first_key + lane_column();
    uint32_t shown[2] = {};
#pragma unroll 1
    for (int done = 0; done < kCount; done += kLoads) {
      const bool is_second = done >= kCount / 2;
      const int bit = done - (is_second ? kCount / 2 : 0);
      const uint8_t* row = head +
                           lesser(is_second ? rows.query[1] : rows.query[0], rows.queries - 1) * bias.row_stride +
                           (key + 4 * bit) * bias.column_stride;
      const int left = rows.keys - key - 4 * bit;
      uint32_t bits = 0;
#pragma unroll
      for (int n = 0; n < kLoads; ++n) {
        const int column = n / 2 * 8 + n % 2;
        const uint32_t value = column < left ? __ldg(row) : 0;
        row += (n % 2 == 0 ? 1 : 7) * bias.column_stride;
        bits += min(value, 1U) << n;
      }
      shown[0] |= is_second ? 0 : bits << bit;
      shown[1] |= is_second ? bits << bit : 0;
    }
    hide_scores(scores, shown);
  }

  MaskRange range_;
};

// An aligned bias alone, or with kGeneral any options at all.
template <class T, int kKeys, bool kGeneral>
class WholeScores : public PlainScores {
 public:
  static constexpr bool kMakesWholeScores = true;
  static constexpr bool kStagesBias = true;
  static constexpr bool kHasRanges = true;
  static constexpr bool kDrops = kGeneral;

  template <class Position>
  __device__ __forceinline__ void begin_q_tile(const Position& at) {
    const KeyRange unchanged = at.call.problem.bias ? at.mask_range().unchanged : KeyRange{0, kNoWindow};
    range_.unchanged = {uniform(unchanged.begin), uniform(unchanged.end)};
    if (kGeneral && at.call.problem.dropout.threshold != 0) dropout_.begin_q_tile(at);
    if (!at.call.bias_aligned) return;
    bias_.begin(at.call.problem.bias, at.rows());
    if (!range_.leaves_alone(at.key, kKeys)) bias_.fetch(at.bias_tile(), at.key);
  }

  template <class Scores, class Position>
  __device__ __forceinline__ AffineExponent begin_block(Scores& scores, const Position& at) {
    const AttentionCall& call = at.call;
    const bool has_bias = !range_.leaves_alone(at.key, kKeys);
    const bool stays_dots = !has_bias && (!kGeneral || call.has_bias_alone);
    if (kGeneral && !stays_dots) shape_scores<T>(scores, call, at.rows(), at.key, call.bias_aligned || !has_bias);
    if (!kGeneral || call.bias_aligned) {
      if (has_bias) bias_.add_to(scores, kGeneral ? 1 : call.problem.scale, at.bias_tile());
      if (!at.is_last_block() && !range_.leaves_alone(at.key + kKeys, kKeys))
        bias_.fetch(at.bias_tile(), at.key + kKeys);
    }
    return {stays_dots ? call.problem.scale : 1};
  }

  template <class Scores, class Position>
  __device__ __forceinline__ void drop(Scores& weights, const Position& at) const {
    if (kGeneral && at.call.problem.dropout.threshold != 0) dropout_.drop(weights, at);
  }

 private:
  MaskRange range_;
  StagedBias<T, kKeys> bias_;
  DropoutScores dropout_;
};

// The keys' times are loaded a block ahead.
template <class T, int kKeys>
class HstuBiasScores : public PlainScores {
 public:
  template <class Position>
  __device__ __forceinline__ void begin_q_tile(const Position& at) {
    const HstuTerms& hstu = at.call.problem.hstu;
    if (hstu.time_bias) times_.load_queries(hstu, at.posted().item.entry, at.rows());
    load_times(at, at.key);
  }

  template <class Position>
  __device__ __forceinline__ void begin_block(float (&dots)[kKeys / 2], const Position& at) {
    const PairTimes<kKeys / 2> times = times_;
    load_times(at, at.key + kKeys);
    add_hstu_biases<T>(dots, at.call, at.rows(), at.posted().runs().with_gap(at.key), times);
  }

 private:
  template <class Position>
  __device__ __forceinline__ void load_times(const Position& at, int key) {
    const HstuTerms& hstu = at.call.problem.hstu;
    if (hstu.time_bias) times_.load_keys(hstu, at.posted().item.entry, at.posted().runs().with_gap(key));
  }

  PairTimes<kKeys / 2> times_;
};

// In the order of ScoreKind.
template <class T, int kKeys, ScoreKind kKind>
using ScoreModOf = std::tuple_element_t<
    static_cast<int>(kKind),
    std::tuple<PlainScores, SoftCapScores<T>, AlibiScores, RelativeScores<T>, DropoutScores, PlainScores,
               HstuBiasScores<T, kKeys>, MaskScores, WholeScores<T, kKeys, false>, WholeScores<T, kKeys, true>>>;

}  // namespace serrate::cuda
