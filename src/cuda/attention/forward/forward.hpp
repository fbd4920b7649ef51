#pragma once

#include "core/arena.hpp"
#include "core/context.hpp"
#include "cuda/attention/common/mask_ranges.hpp"
#include "cuda/attention/decode/split_kv.hpp"

namespace serrate::cuda {

struct AttentionPlan {
  int32_t sequences_at_once = 0;
  WorkList* list = nullptr;
  WorkEntry* entries = nullptr;
  int64_t* block_bounds = nullptr;
  KeySplit split;
  KeySplit latent_split;
  MaskRanges mask_ranges;
};

AttentionPlan plan_attention(const Context& context, const AttentionProblem& problem, Arena& arena);
void attention(const Launch& launch, const AttentionProblem& problem, const AttentionPlan& plan);

}  // namespace serrate::cuda
