#include "graph/ir/copy.hpp"

namespace serrate::graph {

void copy_nodes(const Graph& from, Graph& to, std::vector<Value*>& twins) {
  twins.resize(from.value_count());
  const auto twin = [&](const Value* value) -> Value* {
    if (value == nullptr) return nullptr;
    Value*& result = twins[value->id];
    return result != nullptr ? result : result = to.add_constant(*value->constant, value->name);
  };
  for (const Node* node : from.nodes()) {
    std::vector<Value*> operands;
    operands.reserve(node->operands.size());
    for (const Value* operand : node->operands) operands.push_back(twin(operand));
    const Node* added = to.add_node(node->op, std::move(operands), node->attributes, node->name);
    for (size_t i = 0; i < node->outputs.size(); ++i) {
      (twins[node->outputs[i]->id] = added->outputs[i])->name = node->outputs[i]->name;
    }
  }
  for (const Output& output : from.outputs()) twin(output.value);
  for (const Assumption& each : from.assumptions()) to.check_equal(each.left, each.right, each.node);
}

Graph copy_of(const Graph& graph, std::span<const Output> outputs) {
  Graph copy;
  std::vector<Value*> twins(graph.value_count());
  for (const Symbol& symbol : graph.symbols()) copy.add_symbol(symbol);
  for (const Value* input : graph.inputs()) twins[input->id] = copy.add_input(input->name, input->type);
  copy_nodes(graph, copy, twins);
  for (const Output& output : outputs) copy.add_output(output.name, twins[output.value->id]);
  copy.tidy();
  return copy;
}

}  // namespace serrate::graph
