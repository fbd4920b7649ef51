// The split kernels, and the merging of their KV chunks.
#include "cuda/attention/common/epilogue.cuh"
#include "cuda/attention/decode/split_kv.cuh"

namespace serrate::cuda {
namespace {

constexpr int kMergeWarps = 4;
constexpr int kMostSliceBits = 4;
constexpr int kRunColumns = 4 * kWarpSize;

// Runs of four columns of a row, over some of its keys.
template <int kRuns>
struct PartialSums {
  PartialSoftmax softmax{-FLT_MAX, 0};
  float sums[kRuns][4] = {};

  __device__ __forceinline__ void add(const PartialSums& other) {
    const float row_max = fmaxf(softmax.row_max, other.softmax.row_max);
    const float own_factor = exp2_fast((softmax.row_max - row_max) * kLog2E);
    const float other_factor = exp2_fast((other.softmax.row_max - row_max) * kLog2E);
    // Without fusing, a + b has the bits of b + a.
    const auto mix = [&](float a, float b) { return __fmul_rn(a, own_factor) + __fmul_rn(b, other_factor); };
    softmax = {row_max, mix(softmax.total, other.softmax.total)};
#pragma unroll
    for (int i = 0; i < 4 * kRuns; ++i) sums[i / 4][i % 4] = mix(sums[i / 4][i % 4], other.sums[i / 4][i % 4]);
  }

  __device__ __forceinline__ PartialSums of_lane_at(int distance) const {
    const auto fetch = [&](float value) { return __shfl_xor_sync(kAllLanes, value, distance); };
    PartialSums other{{fetch(softmax.row_max), fetch(softmax.total)}};
#pragma unroll
    for (int i = 0; i < 4 * kRuns; ++i) other.sums[i / 4][i % 4] = fetch(sums[i / 4][i % 4]);
    return other;
  }
};

// A warp for each team and head. The teams that carry on with one sequence each merge a slice of its columns, and the
// narrower the slice, the more lanes share its KV chunks: so many KV chunks take no longer than few.
template <class T, int kRuns>
__global__ void __launch_bounds__(kMergeWarps* kWarpSize, 8)
    attention_combine(const __grid_constant__ AttentionCall call) {
  const KeySplit& split = call.split;
  const AttentionProblem& problem = call.problem;
  const int team = static_cast<int>(blockIdx.y) + 1;
  const int head = static_cast<int>(blockIdx.x) * kMergeWarps + warp_index();
  wait_for_prior_grid();
  let_next_grid_start();
  const CutSequence cut = split.cuts[team];
  const int64_t share = split.share(split.line[call.sequences - 1].end);
  if (head >= problem.heads || cut.queries == 0) return;
  const int first_team = static_cast<int>(cut.begin / share);
  const int kv_chunks = static_cast<int>((cut.end - 1) / share) - first_team + 1;
  const int slice_bits = lesser(31 - __clz(kv_chunks - 1), kMostSliceBits);
  const int slice = team - first_team - 1;
  if (slice >> slice_bits != 0) return;
  const int slice_lanes = kWarpSize >> slice_bits;
  for (int query = 0; query < cut.queries; ++query) {
    for (int first = 4 * slice * slice_lanes; first < problem.value_dim; first += kRuns * kRunColumns) {
      const int column = first + 4 * (lane_index() % slice_lanes);
      PartialSums<kRuns> merged;
#pragma unroll(kRuns == 1 ? 4 : 2)
      for (int kv_chunk = lane_index() / slice_lanes; kv_chunk < kv_chunks; kv_chunk += 1 << slice_bits) {
        const int64_t row = split.kv_chunk_row(problem.heads, first_team + kv_chunk, kv_chunk == 0, query, head);
        PartialSums<kRuns> part{split.partials[row]};
#pragma unroll
        for (int run = 0; run < kRuns; ++run) {
          const float4 sums = *reinterpret_cast<const float4*>(
              split.sums + row * problem.value_dim + lesser(column + run * kRunColumns, problem.value_dim - 4));
          memcpy(part.sums[run], &sums, sizeof sums);
        }
        merged.add(part);
      }
      for (int distance = slice_lanes; distance < kWarpSize; distance *= 2) merged.add(merged.of_lane_at(distance));
      // Only the first slice has queries to write a log-sum-exp for.
      const LaneRows rows{cut.sequence, head, {query, query}, first == 0 && lane_index() == 0 ? cut.queries : 0, 0};
      const OnlineSoftmax<T, true> softmax(merged.softmax.row_max, merged.softmax.total);
      const float factor = softmax.finish(problem, rows, cut.first_query, 0);
      T* const out = output_row<T>(problem, rows, cut.first_query, 0) + column;
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        if (lane_index() >= slice_lanes || column + run * kRunColumns >= problem.value_dim) break;
        const float* sums = merged.sums[run];
        *reinterpret_cast<uint2*>(out + run * kRunColumns) = {pack_pair<T>(sums[0] * factor, sums[1] * factor),
                                                              pack_pair<T>(sums[2] * factor, sums[3] * factor)};
      }
    }
  }
}

template <class T>
void launch_split_type(const Launch& launch, const AttentionCall& call) {
  const int width = split_width(call.problem);
  if (width == 64) launch_split_width<T, 64>(launch, call);
  if (width == 128) launch_split_width<T, 128>(launch, call);
  if (width == 256) launch_split_width<T, 256>(launch, call);
  if (width == kMaxHeadDim) launch_split_width<T, kMaxHeadDim>(launch, call);
}

template <class T>
void launch_combine_type(const Launch& launch, const AttentionCall& call) {
  const Grid grid{dim3(ceil_div(call.problem.heads, kMergeWarps), call.split.teams - 1), kMergeWarps * kWarpSize};
  if (call.problem.value_dim <= 2 * kRunColumns) return launch_kernel<attention_combine<T, 1>>(launch, grid, call);
  launch_kernel<attention_combine<T, 4>>(launch, grid, call);
}

}  // namespace

void launch_split(const Launch& launch, const AttentionCall& call) {
  if (call.problem.dtype == DType::kFloat16) return launch_split_type<Half>(launch, call);
  launch_split_type<BFloat16>(launch, call);
}

void launch_combine(const Launch& launch, const AttentionCall& call) {
  if (call.problem.dtype == DType::kFloat16) return launch_combine_type<Half>(launch, call);
  launch_combine_type<BFloat16>(launch, call);
}

}  // namespace serrate::cuda
