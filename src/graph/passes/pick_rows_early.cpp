// A pooling that reads one token of each sequence needs no other row of all that follows the last attention.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/ir/builder.hpp"
#include "graph/operators/layer.hpp"
#include "graph/passes/passes.hpp"

namespace serrate::graph {
namespace {

// Whether row i of the node's results comes from row i of this operand.
bool gives_own_row(const Node& node, size_t index) {
  const Value *x = node.operands[index], &y = *node.output();
  const Role role = role_of(node, index);
  return x && x->rank() == y.rank() && x->size(0) == y.size(0) &&
         (!is_layer(node.op) || role == Role::kRows || role == Role::kResidual);
}

bool acts_on_rows(const Node& node) {
  return node.output()->rank() >= 2 && (traits_of(node.op).elementwise || node.op == Op::kLinear ||
                                        node.op == Op::kGatedLinear || node.op == Op::kNorm);
}

class RowPicker : Builder {
 public:
  // The gather reads the rows themselves, or a row for the empty sequences and then those.
  RowPicker(Graph& graph, const Node& gather)
      : Builder(graph, gather.name, gather.name), gather_(gather), reader_(&gather) {
    const Node* source = gather.operands[0]->producer;
    if (gather.integer("after_fill") != 0 && source && source->op == Op::kConcat) reader_ = source;
    rows_ = reader_->operands[reader_ == &gather ? 0 : 1];
  }

  void apply() {
    const Nodes nodes = graph_.nodes();
    std::vector<const Node*> tail;
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if (acts_on_rows(**node) && serves_only_the_tail(**node)) tail.push_back(*tail_.insert(*node).first);
    }
    if (std::ranges::none_of(tail, [](const Node* node) { return layer_of(node->op).is_product; })) return;

    indices_ = reshape(gather_.operands[1], {product(gather_.operands[1]->shape())});
    for (auto node = tail.rbegin(); node != tail.rend(); ++node) add_twin(**node);
    Value* result = picked(rows_);
    if (reader_ != &gather_) {
      Shape column(result->rank(), 1);
      column[0] = result->size(0);
      result = add(Op::kWhere, {reshape(cast(indices_, DType::kBool), column), result, reader_->operands[0]});
    }
    graph_.replace_uses(gather_.output(), reshape(result, gather_.output()->shape()));
  }

 private:
  bool serves_only_the_tail(const Node& node) const {
    bool is_read = false;
    for (const Value* value : node.outputs) {
      if (graph_.is_output(value)) return false;
      for (size_t i = 0; i < value->users.size(); ++i) {
        const Node* user = value->users[i];
        const bool is_picked = user == reader_ ? value == rows_ && reader_is_private()
                                               : tail_.contains(user) && gives_own_row(*user, value->use_operands[i]);
        if (!is_picked) return false;
        is_read = true;
      }
    }
    return is_read;
  }

  bool reader_is_private() const {
    return reader_ == &gather_ || (reader_->output()->users.size() == 1 && !graph_.is_output(reader_->output()));
  }

  void add_twin(const Node& node) {
    std::vector<Value*> operands = node.operands;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (gives_own_row(node, i)) operands[i] = picked(operands[i]);
    }
    const Node* twin = graph_.add_node(node.op, operands, node.attributes, node.name);
    for (size_t i = 0; i < node.outputs.size(); ++i) picked_[node.outputs[i]] = twin->outputs[i];
  }

  Value* picked(Value* x) {
    Value*& known = picked_[x];
    if (known) return known;
    if (reader_ != &gather_) {
      Shape one_row = x->shape();
      one_row[0] = 1;
      x = add(Op::kConcat, {expand(scalar(x->dtype(), 0), one_row), x}, {{"axis", int64_t{0}}});
    }
    return known = add(Op::kGather, {x, indices_}, {{"axis", int64_t{0}}});
  }

  const Node& gather_;
  const Node* reader_;
  Value *rows_, *indices_ = nullptr;
  std::unordered_set<const Node*> tail_;
  std::unordered_map<const Value*, Value*> picked_;
};

}  // namespace

void pick_rows_early(Graph& graph) {
  graph.tidy();
  std::vector<const Node*> gathers;
  for (const Node* node : graph.nodes()) {
    if (node->op == Op::kGather && node->integer("pools") != 0) gathers.push_back(node);
  }
  // Several would mostly share their rows, and each costs a walk of the graph.
  if (gathers.size() != 1) return;
  RowPicker(graph, *gathers.front()).apply();
  graph.tidy();
}

}  // namespace serrate::graph
