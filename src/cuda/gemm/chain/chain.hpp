// Runs a model's fused products.
#pragma once

#include "core/arena.hpp"
#include "core/context.hpp"
#include "cuda/gemm/chain/schedule.hpp"
#include "cuda/gemm/kernels.hpp"

namespace serrate::cuda {

// These go by types and sizes alone.
Fusion fusion_for(const Context& context, const FusedProduct& fused);
bool may_fuse_norm(const Context& context, const FusedProduct& fused);
bool may_fuse_quantizing(const Context& context, const FusedProduct& fused);

// Each returns false, and changes nothing, if the chain must run first.
bool try_append(const Context& context, ChainProblem& chain, const FusedProduct& step);
// These two take the last product's heads from the column `first` on, which must be where the same step ended before.
bool try_rotate_last(ChainProblem& chain, int32_t first, const FusedRotation& rotation);
bool try_normalize_last(const Context& context, ChainProblem& chain, int32_t first, int32_t head_size,
                        const HeadNorm& norm);

struct ChainPlan {
  ChainSchedule schedule;
  int64_t scratch_words = 0;  // From the counter on.
  ProductParts parts;
};

ChainPlan plan_chain(const Context& context, const ChainProblem& chain, Arena& arena);
void run_chain(const Launch& launch, const ChainPlan& plan);

// Whether one product can be a chain, which needs no scratch; and whether that is likely to be its fastest way.
bool is_whole_in_packets(const LinearProblem& problem);
bool gains_by_turns(const Context& context, const LinearProblem& problem);
void multiply_in_turns(const Launch& launch, const LinearProblem& problem);

// Whether the 16-bit type of a step is bfloat16.
bool has_bfloat16(const FusedProduct& fused);
void launch_chain_kernel(const Launch& launch, const ChainPlan& plan);

}  // namespace serrate::cuda
