// The launchers. Each element type's kernels are compiled in a file of their own.
#pragma once

#include "core/context.hpp"
#include "cuda/attention/common/call.hpp"
#include "cuda/attention/forward/tiles.hpp"

namespace serrate::cuda {

// Fills call.block_bounds.
void launch_block_bounds(const Launch& launch, const AttentionCall& call);

// The first kernel of a call checks the sequences, writes the work list and zeroes the padding. launch_short() also
// computes the short sequences; launch_prepare() is for calls that have none.
void launch_prepare(const Launch& launch, const AttentionCall& call);
template <DType kType>
void launch_short(const Launch& launch, const AttentionCall& call);

// For a cache or split keys: launch_prepare(), which also checks the long sequences' pages and lays out the split's
// line.
void launch_prepare_cache(const Launch& launch, const AttentionCall& call);

// The second runs the work list, which holds at most `most_items`.
template <DType kType>
void launch_portable(const Launch& launch, const AttentionCall& call, int64_t most_items);
template <DType kType, HopperFamily kFamily>
void launch_hopper(const Launch& launch, const AttentionCall& call, int64_t most_items);
// For float32, in Q tiles of 64 rows.
bool suits_hopper_float(const Context& context, const AttentionCall& call, int pack_shift);
void launch_hopper_float(const Launch& launch, const AttentionCall& call, int64_t most_items);

// The sequences with few queries run before the work list, and their KV chunks are merged after it.
void launch_split(const Launch& launch, const AttentionCall& call);
void launch_latent(const Launch& launch, const AttentionCall& call);
void launch_combine(const Launch& launch, const AttentionCall& call);

}  // namespace serrate::cuda
