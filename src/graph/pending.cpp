// Stands in for the passes and the executor, which override it, until both are in the tree.
#include "core/require.hpp"
#include "graph/executor/executor.hpp"
#include "graph/optimize.hpp"

namespace serrate::graph {

[[gnu::weak]] std::string optimize(Graph& /*graph*/, const OptimizeOptions& /*options*/) {
  fail(SERRATE_ERROR_UNSUPPORTED, "this build has no passes");
}

struct Executor::State {};
[[gnu::weak]] Executor::Executor(std::shared_ptr<const Context>, const Graph&, const ExecutorOptions&) {}
[[gnu::weak]] Executor::~Executor() = default;
[[gnu::weak]] void Executor::run(std::span<const Tensor>, std::span<const Tensor>, Integers, void*) const {
  fail(SERRATE_ERROR_UNSUPPORTED, "this build has no executor");
}

}  // namespace serrate::graph
