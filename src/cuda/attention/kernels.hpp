// The launchers. Each element type's kernels are compiled in a file of their own.
#pragma once

#include "core/context.hpp"
#include "cuda/attention/work.hpp"

namespace serrate::cuda {

// Fills call.block_bounds.
void launch_block_bounds(const Launch& launch, const AttentionCall& call);

// The first kernel of a call checks the sequences, writes the work list and zeroes the padding. launch_short() also
// computes the short sequences; launch_prepare() is for calls that have none.
void launch_prepare(const Launch& launch, const AttentionCall& call);
template <DType kType>
void launch_short(const Launch& launch, const AttentionCall& call);

// The second runs the work list, which holds at most `most_items`.
template <DType kType>
void launch_portable(const Launch& launch, const AttentionCall& call, int64_t most_items);
template <DType kType>
void launch_hopper(const Launch& launch, const AttentionCall& call, int64_t most_items);

}  // namespace serrate::cuda
