// A team's way along its share of the line. The kernel that wrote the line may still be running, so reads go to L2.
#pragma once

#include "cuda/attention/common/call.hpp"
#include "cuda/ptx/warp.cuh"

namespace serrate::cuda {

// Returns the first of `count` sequences that ends after `position`, of which there must be one.
__device__ __forceinline__ int find_sequence(const LineEntry* line, int count, int64_t position, LineEntry& entry) {
  for (int first = 0;;) {
    const int stride = ceil_div(count, kWarpSize);
    const auto* halves =
        reinterpret_cast<const longlong2*>(line + first + lesser((lane_index() + 1) * stride, count) - 1);
    const longlong2 sizes = __ldcg(halves), rows = __ldcg(halves + 1);
    const int passed = __popc(__ballot_sync(kAllLanes, sizes.x <= position));
    first += passed * stride;
    count = lesser(stride, count - passed * stride);
    if (stride > 1) continue;
    const auto fetch = [&](int64_t value) { return __shfl_sync(kAllLanes, value, passed); };
    const int64_t counts = fetch(sizes.y);
    entry = {fetch(sizes.x), static_cast<int32_t>(counts), static_cast<int32_t>(counts >> 32), fetch(rows.x),
             fetch(rows.y)};
    return first;
  }
}

// A whole warp calls attend(sequence's index, sequence, KV chunk) for each. One lane of each team `is_recorder`.
template <class Attend>
__device__ __forceinline__ void for_each_kv_chunk(const AttentionCall& call, int team, bool is_recorder,
                                                  Attend&& attend) {
  const KeySplit& split = call.split;
  if (is_recorder) split.cuts[team] = {};
  const int64_t total = __ldcg(&split.line[call.sequences - 1].end);
  const int64_t share = split.share(total);
  const int64_t share_end = lesser((team + 1) * share, total);
  for (int64_t position = team * share; position < share_end;) {
    LineEntry entry;
    const int index = call.first_sequence + find_sequence(split.line, call.sequences, position, entry);
    const Sequence sequence = entry.sequence();
    const int64_t end = entry.end;
    const int64_t begin = end - split.cost(call.problem, sequence);
    if (is_recorder && begin < position) split.cuts[team] = {sequence.first_query, index, sequence.queries, begin, end};
    attend(index, sequence,
           split.kv_chunk(call.problem, sequence, static_cast<int>(position - begin),
                          static_cast<int>(lesser(end, share_end) - begin)));
    position = end;
  }
}

}  // namespace serrate::cuda
