#pragma once

#include "core/arena.hpp"
#include "core/context.hpp"
#include "cuda/attention/backward/work.hpp"

namespace serrate::cuda {

struct AttentionBackwardPlan {
  WorkList* list = nullptr;
  WorkEntry* entries = nullptr;
  uint32_t* key_items_end = nullptr;
  backward::CoarseWork* coarse_work = nullptr;
  int32_t* has_coarse_row = nullptr;
  int64_t* block_bounds = nullptr;
  backward::RowScratch scratch;
  backward::SerialAxes serial;
  MaskRanges mask_ranges;
};

AttentionBackwardPlan plan_attention_backward(const Context& context, const AttentionBackwardProblem& problem,
                                              Arena& arena);
void attention_backward(const Launch& launch, const AttentionBackwardProblem& gradients,
                        const AttentionBackwardPlan& plan);

}  // namespace serrate::cuda
