#include "graph/executor/evaluate.hpp"

#include "graph/executor/steps.hpp"

namespace serrate::graph {

std::vector<Constant> evaluate(const Node& node) {
  // The operands become inputs, which are not copied.
  Graph graph;
  const Integers no_symbols;
  Frame frame{no_symbols, {}, {}};
  std::vector<Value*> operands;
  for (const Value* operand : node.operands) {
    operands.push_back(operand ? graph.add_input({}, operand->type) : nullptr);
    if (!operand) continue;
    const Constant& constant = *operand->constant;
    frame.inputs.push_back(View::dense(const_cast<void*>(constant.data()), constant.dtype(), constant.shape()));
  }
  std::vector<Constant> results;
  for (Value* output : graph.add_node(node.op, operands, node.attributes, node.name)->outputs) {
    graph.add_output({}, output);
    Constant& result = results.emplace_back(output->dtype(), evaluate(output->shape(), no_symbols));
    frame.outputs.push_back(View::dense(result.mutable_data(), result.dtype(), result.shape()));
  }
  WeightLoader unused(host_context());
  const Program program(host_context(), graph, {}, unused);
  run_on_host(program, program.whole, frame);
  return results;
}

}  // namespace serrate::graph
