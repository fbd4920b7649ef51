// Fused products, which only the Hopper path has. Elsewhere, fusion_for() says so, and the rest is not called.
#pragma once

#include "cuda/gemm/chain/chain.hpp"
#include "ops/common/operands.hpp"

namespace serrate {

inline Fusion fusion_for(const Context& context, const FusedProduct& fused) {
  SERRATE_IF_CUDA (context) return cuda::fusion_for(context, fused);
  return Fusion::kNone;
}

inline bool may_fuse_norm(const Context& context, const FusedProduct& fused) {
  SERRATE_IF_CUDA (context) return cuda::may_fuse_norm(context, fused);
  return false;
}

inline bool may_fuse_quantizing(const Context& context, const FusedProduct& fused) {
  SERRATE_IF_CUDA (context) return cuda::may_fuse_quantizing(context, fused);
  return false;
}

inline bool try_append(const Context& context, ChainProblem& chain, const FusedProduct& step) {
  SERRATE_IF_CUDA (context) return cuda::try_append(context, chain, step);
  return false;
}

inline bool try_rotate_last(const Context& context, ChainProblem& chain, int32_t first, const FusedRotation& rotation) {
  SERRATE_IF_CUDA (context) return cuda::try_rotate_last(chain, first, rotation);
  return false;
}

inline bool try_normalize_last(const Context& context, ChainProblem& chain, int32_t first, int32_t head_size,
                               const HeadNorm& norm) {
  SERRATE_IF_CUDA (context) return cuda::try_normalize_last(context, chain, first, head_size, norm);
  return false;
}

inline cuda::ChainPlan plan(const Context& context, const ChainProblem& chain, Arena& arena) {
  SERRATE_IF_CUDA (context) return cuda::plan_chain(context, chain, arena);
  return {};
}

inline void run(const Launch& launch, const ChainProblem&, const cuda::ChainPlan& plan) {
  SERRATE_IF_CUDA (launch.context) cuda::run_chain(launch, plan);
}

}  // namespace serrate
