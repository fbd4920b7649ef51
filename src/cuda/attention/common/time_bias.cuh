// HSTU's time bias over a warp's block of scores, and its gradient. A distance is the same both ways, so the block's
// rows may be queries or keys.
#pragma once

#include "core/problems/attention_backward.hpp"
#include "cuda/attention/common/terms.cuh"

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

// The entries of the table that a lane's scores took, a byte each.
template <int kCount>
class TimeBuckets {
 public:
  // Adds the bias. Times within 2^30 of one another, as seconds are, take 32-bit arithmetic.
  template <class T>
  __device__ __forceinline__ void add_bias(float (&scores)[kCount], const HstuTerms& hstu, int head,
                                           const PairTimes<kCount>& times) {
    const ScoreTerm& table = hstu.time_bias;
    const int64_t origin = __shfl_sync(kAllLanes, times.columns[0], 0);
    bool is_near = true;
    const auto relative = [&](int64_t time) {
      is_near &= time_distance(time, origin) < 1 << 30;
      return static_cast<int32_t>(static_cast<uint32_t>(time) - static_cast<uint32_t>(origin));
    };
    const int32_t rows[] = {relative(times.rows[0]), relative(times.rows[1])};
    int32_t columns[kShares];
#pragma unroll
    for (int n = 0; n < kShares; ++n) columns[n] = relative(times.columns[n]);

    if (__all_sync(kAllLanes, is_near)) {
      const auto bucket_of = [&](uint32_t distance) { return lesser(near_time_bucket(distance), hstu.last_bucket); };
      const Span down = span_of(rows), along = span_of(columns);
      const int least = bucket_of(__vimax_s32_relu(down.least - along.most, along.least - down.most));
      const int most = bucket_of(greater(down.most - along.least, along.most - down.least));
      // Buckets widen with the distance, so far from the diagonal a block meets one edge at most.
      if (most - least <= 1) {
        const auto edge = static_cast<uint32_t>(time_thresholds()[most]);
        const auto entry = [&](int bucket) {
          return load_as_float<T>(table.data, table.dtype, head * table.head_stride + bucket * table.column_stride);
        };
        const float terms[] = {entry(least), entry(most)};
        return find(rows, columns, [&](int i, int32_t a, int32_t b) {
          const bool is_beyond = __sad(a, b, 0) >= edge;
          scores[i] += is_beyond ? terms[1] : terms[0];
          return is_beyond ? most : least;
        });
      }
      find(rows, columns, [&](int, int32_t a, int32_t b) { return bucket_of(__sad(a, b, 0)); });
    } else {
      find(times.rows, times.columns,
           [&](int, int64_t a, int64_t b) { return lesser(time_bucket(time_distance(a, b)), hstu.last_bucket); });
    }
    const auto add_from = [&](const auto* entries) {
      entries += head * table.head_stride;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const uint32_t bucket = __byte_perm(words_[i / 4], 0, 0x4440 + i % 4);
        scores[i] += static_cast<float>(__ldg(entries + bucket * table.column_stride));
      }
    };
    if (std::is_same_v<T, float> || table.dtype == DType::kFloat32)
      return add_from(static_cast<const float*>(table.data));
    add_from(static_cast<const T*>(table.data));
  }

  // By atomic additions in any order. The warp sums one bucket at a time, and a lane keeps each of 32 sums.
  __device__ __forceinline__ void add_gradients(const TermGradient& table, int head,
                                                const float (&gradients)[kCount]) const {
    uint32_t pairs[kCount / 2], lowest = ~0U, highest = 0;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      pairs[i] = __byte_perm(words_[i / 2], 0, i % 2 == 0 ? 0x4140 : 0x4342);
      lowest = __vminu2(lowest, pairs[i]);
      highest = __vmaxu2(highest, pairs[i]);
    }
    const uint32_t least = __reduce_min_sync(kAllLanes, lesser(lowest >> 16, lowest & 0xffff));
    const uint32_t most = __reduce_max_sync(kAllLanes, greater(highest >> 16, highest & 0xffff));
    float kept = 0;
#pragma unroll 1
    for (uint32_t bucket = least; bucket <= most; ++bucket) {
      float sums[2] = {};
#pragma unroll
      for (int i = 0; i < kCount; i += 2) {
        // As float16 values, which one instruction compares in pairs.
        asm("{ .reg .pred low, high; setp.eq.f16x2 low|high, %2, %3;"
            "@low add.f32 %0, %0, %4; @high add.f32 %1, %1, %5; }"
            : "+f"(sums[0]), "+f"(sums[1])
            : "r"(pairs[i / 2]), "r"(bucket * 0x10001), "f"(gradients[i]), "f"(gradients[i + 1]));
      }
      const float sum = warp_sum(sums[0] + sums[1]);
      if (bucket % kWarpSize == lane_index()) kept = sum;
      if (bucket % kWarpSize != kWarpSize - 1 && bucket != most) continue;
      const uint32_t own = bucket / kWarpSize * kWarpSize + lane_index();
      add_unless_zero(table.data + head * table.head_stride + own * table.column_stride, kept);
      kept = 0;
    }
  }

 private:
  static constexpr int kShares = PairTimes<kCount>::kShares;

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

  // Keeps bucket_of(i, the row's time, the column's) for each score.
  template <class Time, class BucketOf>
  __device__ __forceinline__ void find(const Time (&rows)[2], const Time (&columns)[kShares], BucketOf&& bucket_of) {
#pragma unroll
    for (int first = 0; first < kCount; first += 4) {
      words_[first / 4] = 0;
#pragma unroll
      for (int i = first; i < first + 2; ++i) {
        const Time column = __shfl_sync(kAllLanes, columns[column_of(i) / kWarpSize], column_of(i) + lane_column());
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          words_[first / 4] += static_cast<uint32_t>(bucket_of(i + 2 * row, rows[row], column))
                               << 8 * (i % 4 + 2 * row);
        }
      }
    }
  }

  uint32_t words_[kCount / 4];
};

}  // namespace serrate::cuda
