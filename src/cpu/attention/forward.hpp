#pragma once

#include "core/arena.hpp"
#include "core/context.hpp"
#include "core/problems/attention.hpp"
#include "cpu/threads/parallel.hpp"

namespace serrate::cpu {

// A checked sequence, and where it starts in the block bias and in the list of all tiles.
struct ScheduledSequence {
  Sequence sequence;
  int64_t block_start = 0;
  int64_t first_tile = 0;
};

// Checks every sequence, before anything is written. It leaves `first_tile` to the caller.
void read_sequences(const Launch& launch, const AttentionProblem& problem, ScheduledSequence* sequences);

struct AttentionPlan {
  ScheduledSequence* sequences = nullptr;
  PerThread<float> scratch;
};

AttentionPlan plan_attention(const Context& context, const AttentionProblem& problem, Arena& arena);
void attention(const Launch& launch, const AttentionProblem& problem, const AttentionPlan& plan);

}  // namespace serrate::cpu
