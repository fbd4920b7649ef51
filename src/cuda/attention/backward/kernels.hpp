// The launchers, in the order in which a call uses them.
#pragma once

#include <optional>

#include "core/context.hpp"
#include "cuda/attention/backward/work.hpp"

namespace serrate::cuda::backward {

// Checks the sequences, lists the long ones, zeroes the rows that get no gradient, and computes the short sequences.
void launch_first(const Launch& launch, const BackwardCall& call);

// Fills the scratch rows of the long sequences, which have at most `most_tiles` tiles of queries in all heads, and
// marks those that have a row whose lse is coarse.
void launch_row_terms(const Launch& launch, const BackwardCall& call, int64_t most_tiles);

// These compute the long sequences, which make at most `most_items`. The first two leave the marked ones out, so the
// general one follows them.
template <DType kType>
void launch_hopper(const Launch& launch, const BackwardCall& call, int64_t most_items);
void launch_plain(const Launch& launch, const BackwardCall& call, int64_t most_items);
void launch_portable(const Launch& launch, const BackwardCall& call, int64_t most_items);

// None if the card has too little shared memory.
std::optional<StepTile> choose_plain_tile(const Context& context, const AttentionProblem& problem);

// Sums the copies of the relative table's gradient; see SerialAxes.
void launch_table_sum(const Launch& launch, const BackwardCall& call);

void launch_sink_gradient(const Launch& launch, const BackwardCall& call);

}  // namespace serrate::cuda::backward
