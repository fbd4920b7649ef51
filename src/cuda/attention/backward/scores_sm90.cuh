// What a consumer of the Hopper backward kernel does between its products: from a step's transposed dot products to P
// and dS. While products run, a read of shared memory takes hundreds of cycles, so each is started well ahead.
#pragma once

#include "cuda/attention/backward/lane_gradients.cuh"
#include "cuda/attention/backward/pipeline_sm90.cuh"
#include "cuda/attention/common/dropout.cuh"
#include "cuda/attention/common/hstu.cuh"
#include "cuda/attention/common/mask.cuh"

namespace serrate::cuda::backward {

template <class T>
__device__ __forceinline__ uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  if constexpr (kIsHalf<T>) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

template <class Config>
class StepScores {
  using T = typename Config::Element;
  static constexpr int kCount = Config::kScoreQueries / 2;
  // For the cap's slopes and minus_delta together.
  static constexpr bool kLacksRoom =
      Config::kWidth == 128 && (Config::kKind == ScoreKind::kSoftCap || Config::kKind == ScoreKind::kGeneral);
  using enum ScoreKind;

 public:
  using Packed = uint32_t[kCount / 2];

  float scores[kCount];  // K Q^T, and then P.
  float dots[kCount];    // V dO^T.

  // `strip` is the warp's first key of the consumer's.
  __device__ __forceinline__ StepScores(const BackwardCall& call, const StepHead& head, const Step& step,
                                        const ColumnTerms& terms, int consumer, int strip)
      : call_(call),
        problem_(call.problem.forward),
        head_(head),
        step_(step),
        terms_(terms),
        consumer_(consumer),
        key_(Config::first_key(consumer) + strip),
        query_(Config::first_query(consumer)) {}

  __device__ __forceinline__ void draw_mask() {
    if (!drops()) return;
    const AttentionMask mask = step_.dropout;
    const int key = step_.key + key_ + lane_index() / 4;
    const int query = step_.query + query_ + lane_column() + (key & 1);
    uint32_t drawn = 0;
#pragma unroll
    for (int run = 0; run < kCount / 8; ++run) {
      if constexpr (Config::kKind == kDropout) {
        const RandomBlock draws = mask.draws(query + 16 * run, key);
#pragma unroll
        for (int n = 0; n < 4; ++n) drawn |= ~dropped_halves(draws.words[n], mask) & 0x10001U << (4 * run + n);
      } else {
        drawn |= mask.kept(query + 16 * run, key) << 4 * run;
      }
    }
    kept_ = AttentionMask::transposed(drawn, __shfl_xor_sync(kAllLanes, drawn, 4), key);
    asm volatile("" : "+r"(kept_));
  }

  __device__ __forceinline__ void load_lse() { load_columns(terms_.lse); }

  __device__ __forceinline__ void exponentiate() {
    pin(scores);
    if (caps()) {
      cap();
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) scores[i] = fmaf(scores[i], problem_.scale * kLog2E, -column(i));
    }
    if (Config::kHasTerms && head_.flags != kNoMoreSteps) add_terms();
    pin(scores);
    if constexpr (!kLacksRoom) load_columns(terms_.minus_delta);
    if (head_.flags & kHidesScores << consumer_) {
      mask_transposed_scores(scores, problem_, lead(), head_.keys - key_, head_.rows - query_);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) scores[i] = exp2_fast(scores[i]);
    pin(scores);
  }

  __device__ __forceinline__ void differentiate(Packed& weights, Packed& gradients) {
    if constexpr (kLacksRoom) load_columns(terms_.minus_delta);
    pin(dots);
    if (drops()) {
      const auto kept_scale = static_cast<float>(problem_.dropout.scale);
#pragma unroll
      for (int n = 0; n < kCount; ++n) {
        const int i = n % (kCount / 2) / 4 * 8 + n % 2 * 4 + (n & 2) + n / (kCount / 2);  // In the order of the bits.
        const bool is_kept = (kept_ & 1U << AttentionMask::transposed_bit(i)) != 0;
        if constexpr (Config::kKind == kDropout) {
          const float rest = scores[i] * column(i);
          scores[i] = is_kept ? scores[i] : 0;
          dots[i] = fmaf(scores[i], dots[i], rest);
        } else {
          const float factor = is_kept ? kept_scale : 0;
          dots[i] = scores[i] * fmaf(factor, dots[i], column(i));
          scores[i] *= factor;
        }
      }
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) dots[i] = scores[i] * (dots[i] + column(i));
    }
    pack_weights<T>(weights, scores);
    if (Config::has(kRelative, true) && call_.problem.grad_relative_bias && head_.flags != kNoMoreSteps) {
      const TermGradient& table = call_.problem.grad_relative_bias;
      add_diagonals(table.data + step_.head * table.head_stride, table.column_stride, window(), dots);
    }
    if (Config::kKind == kGeneral && head_.flags != kNoMoreSteps) {
      add_bias_gradients<true>(call_, step_.entry, step_.head, step_.query + query_, step_.key + key_, dots);
    }
    pack_weights<T>(gradients, dots);
    if (caps()) {
#pragma unroll
      for (int i = 0; i < kCount / 2; ++i) gradients[i] = multiply_pairs<T>(gradients[i], slopes_[i]);
    }
  }

 private:
  __device__ __forceinline__ bool drops() const { return Config::has(kDropout, call_.drops); }
  __device__ __forceinline__ bool caps() const { return Config::has(kSoftCap, has_soft_cap(problem_)); }
  // The warp's first key, less its first query's position.
  __device__ __forceinline__ int lead() const { return head_.lead + key_ - query_; }
  __device__ __forceinline__ int distance() const { return lead() + lane_index() / 4 - lane_column(); }
  __device__ __forceinline__ TableWindow<kCount, -1> window() const {
    return {problem_.relative_radius + distance(), 2 * problem_.relative_radius};
  }
  __device__ __forceinline__ float column(int i) const { return columns_[i / 4 * 2 + i % 2]; }

  __device__ __forceinline__ void load_columns(const float* terms) {
    const uint32_t own = shared_address(terms + query_ + 2 * lane_column());
#pragma unroll
    for (int i = 0; i < kCount / 2; i += 4) {
      asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                   : "=f"(columns_[i]), "=f"(columns_[i + 1]), "=f"(columns_[i + 2]), "=f"(columns_[i + 3])
                   : "r"(own + 16 * i)
                   : "memory");
    }
  }

  __device__ __forceinline__ void cap() {
    cap_scores<T>(scores, problem_);
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      slopes_[i / 2] = pack_pair<T>(fmaf(-scores[i], scores[i], 1), fmaf(-scores[i + 1], scores[i + 1], 1));
      scores[i] = fmaf(scores[i], problem_.softcap * kLog2E, -column(i));
      scores[i + 1] = fmaf(scores[i + 1], problem_.softcap * kLog2E, -column(i + 1));
    }
  }

  __device__ __forceinline__ void add_terms() {
    const auto add = [](float power, float term) { return fmaf(term, kLog2E, power); };
    if (Config::has(kAlibi, bool{problem_.alibi_slopes}))
      subtract_distances(scores, step_.slope * kLog2E, -distance(), 8);
    const ScoreTerm& table = problem_.relative_bias;
    if (Config::has(kRelative, table && table.column_stride == 1)) {
      if (window().is_beyond()) {
        const float term = window().template nearest<T>(table, step_.head);
#pragma unroll
        for (float& power : scores) power = add(power, term);
      } else {
        window().template add_to<T>(scores, table, step_.head, add);
      }
    }
    if (Config::kHasRanges && (head_.flags & kShowsBand)) {
      const KeyRange band = step_.band;
      const int key = step_.key + key_ + lane_index() / 4;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (key + 8 * row_of(i) < band.begin || key + 8 * row_of(i) >= band.end) scores[i] = -INFINITY;
      }
    }
    if constexpr (Config::kKind == kBias) {
      if (head_.flags & kReadsBias) add_term<T>(scores, transposed_rows(4), step_.query + query_, add);
    } else if constexpr (Config::kKind == kGeneral) {
      uint32_t terms = (problem_.block_bias ? 1 : 0) | (table && table.column_stride != 1 ? 2 : 0) |
                       (head_.flags & kReadsBias ? 4 : 0);
#pragma unroll 1
      for (; terms != 0; terms &= terms - 1)
        add_term<T>(scores, transposed_rows(terms & -terms), step_.query + query_, add);
    }
  }

  // `which` is 1 for the block bias, 2 for the relative bias and 4 for the bias.
  __device__ __forceinline__ TermRows transposed_rows(uint32_t which) const {
    const ScoreTerm& term = which == 1 ? problem_.block_bias : which == 2 ? problem_.relative_bias : problem_.bias;
    const WorkEntry& entry = step_.entry;
    const int64_t head = entry.sequence * term.batch_stride + step_.head * term.head_stride;
    if (which == 2) {  // From the table's end backwards.
      const int radius = problem_.relative_radius;
      const int64_t start = head + 2 * radius * term.column_stride;
      const int shift = radius - distance() - (step_.query + query_ + lane_column());
      return {term.data, term.dtype, -term.column_stride, {start, start}, {shift, shift - 8}, 2 * radius};
    }
    const int64_t block = which == 1 ? call_.listing.block_bounds[entry.sequence] : 0;
    const auto start = [&](int row) {
      return head + (block + lesser(step_.key + key_ + lane_index() / 4 + row, entry.keys - 1)) * term.column_stride;
    };
    return {term.data,
            term.dtype,
            which == 1 ? entry.keys * term.column_stride : term.row_stride,
            {start(0), start(8)},
            {},
            entry.queries - 1};
  }

  const BackwardCall& call_;
  const AttentionProblem& problem_;
  const StepHead& head_;
  const Step& step_;
  const ColumnTerms& terms_;
  const int consumer_;
  const int key_;  // The warp's first, within the step.
  const int query_;
  float columns_[kCount / 2];  // The lse of the lane's queries, and then their minus_delta.
  uint32_t kept_ = 0;
  Packed slopes_ = {};  // Of the cap.
};

// The same steps for HSTU. The weights still lack out_scale, and the gradients that and the scale.
template <class Config>
class HstuStepScores {
  using T = typename Config::Element;
  static constexpr int kCount = Config::kScoreQueries / 2;
  static constexpr bool kHasBias = Config::kKind == ScoreKind::kHstuBias;

 public:
  using Packed = uint32_t[kCount / 2];

  float scores[kCount];  // K Q^T, and then SiLU's slope.
  float dots[kCount];

  __device__ __forceinline__ HstuStepScores(const BackwardCall& call, const StepHead& head, const Step& step,
                                            const ColumnTerms&, int consumer, int strip)
      : call_(call),
        problem_(call.problem.forward),
        head_(head),
        step_(step),
        consumer_(consumer),
        key_(Config::first_key(consumer) + strip) {}

  __device__ __forceinline__ static void draw_mask() {}

  // Its early loads are the times.
  __device__ __forceinline__ void load_lse() {
    const HstuTerms& hstu = problem_.hstu;
    if (!has_bias() || !hstu.time_bias) return;
#pragma unroll
    for (int row = 0; row < 2; ++row)
      times_.rows[row] = key_time(hstu, step_.entry, step_.key + key_ + lane_index() / 4 + 8 * row);
    times_.load_columns([&](int column) {
      return query_time(hstu, step_.entry, step_.query + Config::first_query(consumer_) + column);
    });
  }

  __device__ __forceinline__ void exponentiate() {
    pin(scores);
    if (has_bias() && problem_.relative_bias) {
      window().template add_to<T>(scores, problem_.relative_bias, step_.head,
                                  [](float dot, float term) { return dot + term; });
    }
    if (has_bias() && problem_.hstu.time_bias) buckets_.template add_bias<T>(scores, problem_.hstu, step_.head, times_);
    halve_scores(scores, problem_);
    if (head_.flags & kHidesScores << consumer_) {
      hide_transposed_pairs(scores, step_.pairs, step_.key + key_,
                            step_.key - head_.lead + Config::first_query(consumer_));
    }
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const Silu<T> first(scores[i]), second(scores[i + 1]);
      weights_[i / 2] = pack_pair<T>(first.weight, second.weight);
      scores[i] = first.slope;
      scores[i + 1] = second.slope;
    }
    pin(scores);
  }

  __device__ __forceinline__ void differentiate(Packed& weights, Packed& gradients) {
    pin(dots);
#pragma unroll
    for (int i = 0; i < kCount; ++i) dots[i] *= scores[i];
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) weights[i] = weights_[i];
    pack_weights<T>(gradients, dots);
  }

  __device__ __forceinline__ void add_table_gradients(int32_t* room) const {
    if (has_bias()) add_hstu_gradients(call_, step_.head, window(), buckets_, dots, room);
  }

 private:
  __device__ __forceinline__ bool has_bias() const { return kHasBias && head_.flags != kNoMoreSteps; }
  __device__ __forceinline__ TableWindow<kCount, -1> window() const {
    const int lead = head_.lead + key_ - Config::first_query(consumer_);
    return {problem_.relative_radius + lead + lane_index() / 4 - lane_column(), 2 * problem_.relative_radius};
  }

  const BackwardCall& call_;
  const AttentionProblem& problem_;
  const StepHead& head_;
  const Step& step_;
  const int consumer_;
  const int key_;
  Packed weights_;
  PairTimes<kCount> times_{};
  TimeBuckets<kCount> buckets_{};
};

}  // namespace serrate::cuda::backward
