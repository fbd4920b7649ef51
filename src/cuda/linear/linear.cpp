#include "cuda/linear/linear.hpp"

#include "core/require.hpp"

namespace serrate::cuda {
namespace {

void refuse() { fail(SERRATE_ERROR_UNSUPPORTED, "this back end has no kernels for dense products"); }

}  // namespace

LinearPlan plan_linear(const Context&, const LinearProblem&, Arena&) { return {}; }
void linear(const Launch&, const LinearProblem&, const LinearPlan&) { refuse(); }
void quantize_rows(const Launch&, const QuantizeProblem&) { refuse(); }
void dequantize_rows(const Launch&, const DequantizeProblem&) { refuse(); }

}  // namespace serrate::cuda
