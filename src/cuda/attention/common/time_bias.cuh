// HSTU's time bias over a warp's block of scores, and its gradient. A distance is the same both ways, so the block's
// rows may be queries or keys.
#pragma once

#include "core/problems/attention_backward.hpp"
#include "cuda/attention/common/terms.cuh"
#include "cuda/ptx/shared_tile.cuh"

namespace serrate::cuda {

// These two take the last for one that is past the end.
__device__ __forceinline__ int64_t query_time(const HstuTerms& hstu, const WorkEntry& entry, int query) {
  return hstu.query_time({entry.first_query, entry.first_key, 0, entry.queries, entry.keys},
                         lesser(query, entry.queries - 1));
}
__device__ __forceinline__ int64_t key_time(const HstuTerms& hstu, const WorkEntry& entry, int key) {
  return hstu.key_times[entry.first_key + lesser(key, entry.keys - 1)];
}

// The times of the lane's two rows, and its share of those of the warp's columns.
template <int kCount>
struct PairTimes {
  static constexpr int kShares = ceil_div(2 * kCount, kWarpSize);
  int64_t rows[2];
  int64_t columns[kShares];

  template <class TimeOf>
  __device__ __forceinline__ void load_columns(TimeOf&& time_of) {
#pragma unroll
    for (int n = 0; n < kShares; ++n) columns[n] = time_of((n * kWarpSize + lane_index()) % (2 * kCount));
  }

  __device__ __forceinline__ void load_queries(const HstuTerms& hstu, const WorkEntry& entry, const LaneRows& own) {
#pragma unroll
    for (int row = 0; row < 2; ++row) rows[row] = query_time(hstu, entry, own.query[row]);
  }
  __device__ __forceinline__ void load_keys(const HstuTerms& hstu, const WorkEntry& entry, int first_key) {
    load_columns([&](int column) { return key_time(hstu, entry, first_key + column); });
  }
};

// The words of shared memory in which a warp sums the table's gradient.
inline constexpr int kTimeSumWords = 480;

// The entries of the table that a lane's scores took.
template <int kCount>
class TimeBuckets {
 public:
  // Adds the bias. Times within 2^30 of one another, as seconds are, take 32-bit arithmetic.
  template <class T>
  __device__ __forceinline__ void add_bias(float (&scores)[kCount], const HstuTerms& hstu, int head,
                                           const PairTimes<kCount>& times) {
    const ScoreTerm& table = hstu.time_bias;
    const uint64_t origin = __shfl_sync(kAllLanes, times.columns[0], 0) - (uint64_t{1} << 30);
    // Differences wrap around at the ends of int64.
    uint32_t too_far = (static_cast<uint32_t>(origin >> 32) + 0x80000002U) < 4;
    const auto relative = [&](uint64_t time) {
      too_far |= static_cast<uint32_t>((time - origin) >> 32) | (static_cast<uint32_t>(time - origin) & 1U << 31);
      return static_cast<int32_t>(time - origin);
    };
    const int32_t rows[] = {relative(times.rows[0]), relative(times.rows[1])};
    int32_t columns[kShares];
#pragma unroll
    for (int n = 0; n < kShares; ++n) columns[n] = relative(times.columns[n]);
    const Span down = span_of(rows), along = span_of(columns);
    bool is_known = !__any_sync(kAllLanes, too_far != 0);
    least_ = 0;
    most_ = hstu.last_bucket;
    if (is_known) {
      const auto bucket_of = [&](uint32_t distance, float unit) {
        return lesser(static_cast<int>(estimate(logarithm(distance), unit) & 0xFF), hstu.last_bucket);
      };
      least_ = bucket_of(__vimax_s32_relu(down.least - along.most, along.least - down.most), kBelow);
      most_ = bucket_of(greater(down.most - along.least, along.most - down.least), kAbove);
      // Buckets widen with the distance, so far from the diagonal a block meets one edge at most.
      if (is_narrow()) return add_narrow<T>(scores, table, head, rows, columns);
      is_known = estimate_buckets(rows, columns);
    } else {
      most_ = greater(most_, 2);  // Which is not narrow.
    }
    if (!is_known) find_buckets(times);
    if (most_ >= hstu.last_bucket) {
#pragma unroll
      for (uint32_t& word : words_) word = __vminu4(word, hstu.last_bucket * 0x01010101U);
    }
    const auto add_from = [&]<class Element>(Element) {
      const auto* entries =
          reinterpret_cast<const char*>(static_cast<const Element*>(table.data) + head * table.head_stride);
      uint64_t stride = table.column_stride * sizeof(Element);
      asm("" : "+l"(stride));  // Or each address would be scaled on its own.
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        scores[i] += static_cast<float>(__ldg(reinterpret_cast<const Element*>(entries + bucket(i) * stride)));
    };
    std::is_same_v<T, float> || table.dtype == DType::kFloat32 ? add_from(float{}) : add_from(T{});
  }

  // Adds factor * gradients, by atomic additions in any order. `room` has kTimeSumWords for this warp.
  __device__ __forceinline__ void add_gradients(const TermGradient& table, int head, const float (&gradients)[kCount],
                                                float factor, int32_t* room) const {
    const int lane = lane_index();
    float* const entries = table.data + head * table.head_stride;
    if (is_narrow()) {
      float sums[2][2] = {};
      if (least_ == most_) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) sums[i / 2 % 2][i % 2] += gradients[i];
        const float sum = warp_sum((sums[0][0] + sums[0][1]) + (sums[1][0] + sums[1][1]));
        return add_unless_zero(entries + least_ * table.column_stride, lane == 0 ? sum * factor : 0);
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        asm("{ .reg .pred p; setp.ne.u32 p, %2, 0; @!p add.f32 %0, %0, %3; @p add.f32 %1, %1, %3; }"
            : "+f"(sums[0][i % 2]), "+f"(sums[1][i % 2])
            : "r"(words_[0] & 1U << i), "f"(gradients[i]));
      }
      // Even lanes gather the first bucket, and odd ones the second.
      const float near = sums[0][0] + sums[0][1], far = sums[1][0] + sums[1][1];
      float sum = (lane % 2 == 0 ? near : far) + __shfl_xor_sync(kAllLanes, lane % 2 == 0 ? far : near, 1);
#pragma unroll
      for (int distance = 2; distance < kWarpSize; distance *= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
      return add_unless_zero(entries + (lane == 0 ? least_ : most_) * table.column_stride, lane < 2 ? sum * factor : 0);
    }
    // Shared memory adds only integers in one step. So the largest gradient becomes one of 21 bits.
    float largest = 0x1p-100F;
#pragma unroll
    for (const float gradient : gradients) asm("max.NaN.f32 %0, %0, %1;" : "+f"(largest) : "f"(fabsf(gradient)));
    const uint32_t exponent = __reduce_max_sync(kAllLanes, __float_as_uint(largest) & 0x7F800000);
    const float unit = exponent == 0x7F800000 ? NAN : __uint_as_float(exponent - (20 << 23));
    const float inverse = __uint_as_float((274U << 23) - exponent);
#pragma unroll
    for (int first = 0; first < kTimeSumWords; first += 4 * kWarpSize) {
      if (first + 4 * lane < kTimeSumWords) reinterpret_cast<int4*>(room + first)[lane] = {};
    }
    __syncwarp();
    // Each few lanes have sums of their own, so that fewer meet at one word.
    constexpr int kMostCopies = 8;
    const int buckets = most_ - least_ + 1;
    const bool has_room = buckets <= kTimeSumWords / kMostCopies;
    const int copies = has_room ? kMostCopies : 2, pitch = kTimeSumWords / (has_room ? kMostCopies : 2);
    const uint32_t own = shared_address(room + (lane / 4 & (copies - 1)) * pitch) - 4 * least_;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      constexpr float kShifter = 0x1.8p23F;
      const uint32_t whole = __float_as_uint(fmaf(gradients[i], inverse, kShifter)) - __float_as_uint(kShifter);
      asm volatile("red.shared.add.u32 [%0], %1;" ::"r"(own + 4 * bucket(i)), "r"(whole) : "memory");
    }
    __syncwarp();
#pragma unroll 1
    for (int index = lane; index < buckets; index += kWarpSize) {
      int32_t sums[2] = {};
#pragma unroll
      for (int copy = 0; copy < kMostCopies; ++copy) {
        if (copy < copies) sums[copy % 2] += room[copy * pitch + index];
      }
      const float sum = static_cast<float>(sums[0]) + static_cast<float>(sums[1]);
      if (sum != 0) atomicAdd(entries + (least_ + index) * table.column_stride, sum * unit * factor);
    }
    __syncwarp();
  }

 private:
  static constexpr int kShares = PairTimes<kCount>::kShares;
  // Buckets for each bit of a distance, with a margin of twice the error of the hardware's logarithm.
  static constexpr double kBucketsPerBit = 0.6931471805599453 / 0.301;
  static constexpr float kBelow = kBucketsPerBit * (1 - 0x1p-21), kAbove = kBucketsPerBit * (1 + 0x1p-21);

  struct Span {
    int32_t least, most;
  };

  template <int kTimes>
  __device__ __forceinline__ static Span span_of(const int32_t (&times)[kTimes]) {
    Span own{times[0], times[0]};
#pragma unroll
    for (const int32_t time : times) own = {lesser(own.least, time), greater(own.most, time)};
    return {__reduce_min_sync(kAllLanes, own.least), __reduce_max_sync(kAllLanes, own.most)};
  }

  __device__ __forceinline__ static float logarithm(uint32_t distance) {
    auto value = static_cast<float>(distance);
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
  }

  // The bucket is in the lowest byte. A distance of 0 gives -inf, which has 0 there.
  __device__ __forceinline__ static uint32_t estimate(float logarithm, float unit) {
    return __float_as_uint(__fmaf_rd(logarithm, unit, 0x1p23F));
  }

  template <class Time>
  __device__ __forceinline__ static Time column_time(const Time (&columns)[kShares], int i) {
    return __shfl_sync(kAllLanes, columns[column_of(i) / kWarpSize], column_of(i) + lane_column());
  }

  __device__ __forceinline__ bool is_narrow() const { return most_ - least_ <= 1; }
  __device__ __forceinline__ uint32_t bucket(int i) const { return __byte_perm(words_[i / 4], 0, 0x4440 + i % 4); }

  template <class T>
  __device__ __forceinline__ void add_narrow(float (&scores)[kCount], const ScoreTerm& table, int head,
                                             const int32_t (&rows)[2], const int32_t (&columns)[kShares]) {
    const auto entry = [&](int bucket) {
      return load_as_float<T>(table.data, table.dtype, head * table.head_stride + bucket * table.column_stride);
    };
    const float near = entry(least_);
    words_[0] = 0;
    if (least_ == most_) {
#pragma unroll
      for (float& score : scores) score += near;
      return;
    }
    const auto edge = static_cast<uint32_t>(time_thresholds()[most_]);
    const float far = entry(most_);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (row_of(i) != 0) continue;
      const int32_t column = column_time(columns, i);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const bool is_beyond = __sad(rows[row], column, 0) >= edge;
        scores[i + 2 * row] += is_beyond ? far : near;
        if (is_beyond) words_[0] |= 1U << (i + 2 * row);
      }
    }
  }

  // Returns false if some distance in the warp is too near an edge to tell.
  __device__ __forceinline__ bool estimate_buckets(const int32_t (&rows)[2], const int32_t (&columns)[kShares]) {
    uint32_t doubts = 0;
#pragma unroll
    for (int first = 0; first < kCount; first += 4) {
      const int32_t times[] = {column_time(columns, first), column_time(columns, first + 1)};
      uint32_t found[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float bits = logarithm(__sad(rows[i / 2], times[i % 2], 0));
        found[i] = estimate(bits, kBelow);
        doubts |= found[i] ^ estimate(bits, kAbove);
      }
      words_[first / 4] =
          __byte_perm(__byte_perm(found[0], found[1], 0x40), __byte_perm(found[2], found[3], 0x40), 0x5410);
    }
    return !__any_sync(kAllLanes, doubts != 0);
  }

  // Exactly, for any times. The words pass through the last, which keeps the loop's code short.
  __device__ __forceinline__ void find_buckets(const PairTimes<kCount>& times) {
    static_assert(kShares <= 2);
    int64_t share = times.columns[0], later = times.columns[kShares - 1];
    asm("" : "+l"(share), "+l"(later));  // Or the choice would become an index, and all registers memory.
#pragma unroll 1
    for (int column = 0; column < 2 * kCount; column += 8) {
      if (column == kWarpSize) share = later;
      uint32_t word = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int64_t time = __shfl_sync(kAllLanes, share, column + lane_column() + i % 2);
        word |= time_bucket(time_distance(times.rows[i / 2], time)) << 8 * i;
      }
#pragma unroll
      for (int i = 0; i + 1 < kCount / 4; ++i) words_[i] = words_[i + 1];
      words_[kCount / 4 - 1] = word;
    }
  }

  int least_, most_;  // Of the whole warp's.
  // A byte for each score; or if those are narrow, a bit that says whether it took `most_`.
  uint32_t words_[kCount / 4];
};

}  // namespace serrate::cuda
