#include "cuda/jagged/jagged.hpp"

#include "core/require.hpp"

namespace serrate::cuda {
namespace {

[[noreturn]] void refuse() { fail(SERRATE_ERROR_UNSUPPORTED, "this back end has no kernel for this operation"); }

}  // namespace

JaggedPlan plan_jagged(const Context&, const OffsetsProblem&, Arena&) { return {}; }
JaggedPlan plan_jagged(const Context&, const JaggedJaggedProblem&, Arena&) { return {}; }
JaggedPlan plan_jagged(const Context&, const JaggedDenseProblem&, Arena&) { return {}; }
JaggedPlan plan_jagged(const Context&, const PairwiseProblem&, Arena&) { return {}; }
JaggedPlan plan_jagged(const Context&, const SquareJaggedProblem&, Arena&) { return {}; }
JaggedPlan plan_jagged(const Context&, const ColumnProblem&, Arena&) { return {}; }
JaggedPlan plan_jagged(const Context&, const ElementwiseProblem&, Arena&) { return {}; }
JaggedPlan plan_jagged(const Context&, const SelectProblem&, Arena&) { return {}; }
JaggedPlan plan_jagged(const Context&, const SelectBackwardProblem&, Arena&) { return {}; }

void jagged(const Launch&, const OffsetsProblem&, const JaggedPlan&) { refuse(); }
void jagged(const Launch&, const JaggedJaggedProblem&, const JaggedPlan&) { refuse(); }
void jagged(const Launch&, const JaggedDenseProblem&, const JaggedPlan&) { refuse(); }
void jagged(const Launch&, const PairwiseProblem&, const JaggedPlan&) { refuse(); }
void jagged(const Launch&, const SquareJaggedProblem&, const JaggedPlan&) { refuse(); }
void jagged(const Launch&, const ColumnProblem&, const JaggedPlan&) { refuse(); }
void jagged(const Launch&, const ElementwiseProblem&, const JaggedPlan&) { refuse(); }
void jagged(const Launch&, const SelectProblem&, const JaggedPlan&) { refuse(); }
void jagged(const Launch&, const SelectBackwardProblem&, const JaggedPlan&) { refuse(); }

}  // namespace serrate::cuda
