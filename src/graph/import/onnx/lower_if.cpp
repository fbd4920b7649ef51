// ONNX's If. The IR has no control flow, so one branch takes the node's place, or both do and a `where` chooses.
#include "graph/import/onnx/lowering.hpp"
#include "graph/ir/fold_sizes.hpp"

namespace serrate::graph::onnx {
namespace {

// Whether a condition holds for ordinary sizes: neither tiny nor large, and no two alike.
bool usual_outcome(const Graph& graph, const Dim& condition) {
  constexpr int64_t kUsualSize = 48, kGap = 16;
  if (condition.is_constant()) return condition != 0;
  Integers sizes;
  for (size_t i = 0; i < graph.symbols().size(); ++i) sizes.push_back(kUsualSize + kGap * static_cast<int64_t>(i));
  return condition.evaluate(sizes) != 0;
}

// Every run computes both, so neither may ask anything of the sizes.
Values both_branches(Call& call, const Source& first, const Source& second) {
  const size_t checks = call.graph().assumptions().size();
  Values chosen, other;
  try {
    chosen = call.branches.lower(first);
    other = call.branches.lower(second);
  } catch (const Error&) {
    throw Branches::Differ();
  }
  if (call.graph().assumptions().size() != checks) throw Branches::Differ();
  for (size_t i = 0; i < chosen.size(); ++i) {
    if (chosen[i]->type != other[i]->type) throw Branches::Differ();
    chosen[i] = call.add(Op::kWhere, {call.reshape(call.input(0), {}), chosen[i], other[i]});
  }
  return chosen;
}

Values choose(Call& call) {
  const auto branch = [&](const char* name) -> const Source& {
    const auto* graph = call.attribute<Subgraph>(name);
    require(graph != nullptr && (*graph)->outputs.size() == call.output_count(), "it needs a {} with its {} outputs",
            name, call.output_count());
    return **graph;
  };
  const Source &if_true = branch("then_branch"), &if_false = branch("else_branch");
  Value* flag = call.input(0);
  require(flag->dtype() == DType::kBool && product(flag->shape()) == 1, "its condition is {}, not one bool",
          flag->type.text());
  std::optional<Shape> known = known_elements(*flag);
  if (const std::optional<Constant> fixed = known ? std::nullopt : call.compute(flag)) known = {fixed->integer(0)};
  if (call.branches.may_take_both && !(known && known->front().is_constant())) {
    return both_branches(call, if_true, if_false);
  }
  require_supported(known.has_value(),
                    "its condition must follow from constants and shapes, since branches differ "
                    "in their shapes or in the sizes that they take");
  const Dim condition = known->front();
  const bool holds = usual_outcome(call.graph(), condition);
  call.check(holds ? condition : 1 - condition,
             holds ? "only its then_branch is loaded" : "only its else_branch is loaded");
  return call.branches.lower(holds ? if_true : if_false);
}

constexpr Lowering kLowerings[] = {{"If", choose, kAnyCount}};

}  // namespace

std::span<const Lowering> if_lowerings() { return kLowerings; }

}  // namespace serrate::graph::onnx
