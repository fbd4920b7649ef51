#include "cuda/attention/forward.hpp"

#include "core/require.hpp"

namespace serrate::cuda {

AttentionPlan plan_attention(const Context&, const AttentionProblem&, Arena&) { return {}; }

void attention(const Launch&, const AttentionProblem&, const AttentionPlan&) {
  fail(SERRATE_ERROR_UNSUPPORTED, "this back end has no attention kernel");
}

}  // namespace serrate::cuda
