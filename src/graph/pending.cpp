// Stands in for the executor, which overrides it, until that is in the tree.
#include "core/require.hpp"
#include "graph/executor/evaluate.hpp"
#include "graph/executor/executor.hpp"

namespace serrate::graph {

[[gnu::weak]] std::vector<Constant> evaluate(const Node& /*node*/) {
  fail(SERRATE_ERROR_UNSUPPORTED, "this build has no executor");
}

struct Executor::State {};
[[gnu::weak]] Executor::Executor(std::shared_ptr<const Context>, const Graph&, const ExecutorOptions&) {}
[[gnu::weak]] Executor::~Executor() = default;
[[gnu::weak]] void Executor::run(std::span<const Tensor>, std::span<const Tensor>, Integers, void*) const {
  fail(SERRATE_ERROR_UNSUPPORTED, "this build has no executor");
}

}  // namespace serrate::graph
