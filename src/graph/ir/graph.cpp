#include "graph/ir/graph.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "graph/ir/infer.hpp"
#include "graph/ir/polynomial.hpp"

namespace serrate::graph {
namespace {

// Each one may rewrite the whole graph. Real exports make a handful.
constexpr size_t kMaxAssumptions = 1024;

void remove_user(Value* value, const Node* user) {
  if (value == nullptr) return;
  const auto found = std::find(value->users.rbegin(), value->users.rend(), user);
  value->users.erase(std::next(found).base());
}

// Whether `from` can be written as `to` throughout, and that makes things simpler.
bool can_replace(const Dim& from, const Dim& to) {
  if (Polynomial::atom(from) == nullptr) return false;
  if (from.symbol_index() && to.symbol_index()) return *from.symbol_index() > *to.symbol_index();
  if (from.symbol_index()) return Polynomial::atom(to) == nullptr && to.substitute(from, 0) == to;
  return Polynomial::weight(from) >= Polynomial::weight(to) && to.substitute(from, 0) == to;
}

}  // namespace

std::string Type::text() const { return name_of(dtype) + text_of(shape); }

Dim Graph::add_symbol(Symbol symbol) {
  const Symbol& added = symbols_.emplace_back(std::move(symbol));
  return Dim::symbol(static_cast<int>(symbols_.size()) - 1, added.name, added.source == Symbol::Source::kInputElement);
}

Dim Graph::add_token_count() {
  const auto count = std::count_if(symbols_.begin(), symbols_.end(),
                                   [](const Symbol& symbol) { return symbol.source == Symbol::Source::kTokenCount; });
  return add_symbol({count == 0 ? "tokens" : "tokens" + std::to_string(count + 1)});
}

Value* Graph::add_value(std::string name, Type type) {
  Value* value = values_.emplace_back(std::make_unique<Value>()).get();
  value->id = value_count() - 1;
  value->name = std::move(name);
  value->type = std::move(type);
  return value;
}

Value* Graph::add_input(std::string name, Type type) {
  return inputs_.emplace_back(add_value(std::move(name), std::move(type)));
}

Value* Graph::add_constant(Constant constant, std::string name) {
  Value* value = add_value(std::move(name), {constant.dtype(), to_shape(constant.shape())});
  value->constant = std::move(constant);
  return value;
}

Node* Graph::add_node(Op op, std::vector<Value*> operands, Attributes attributes, std::string name) {
  if (std::ssize(operands) < traits_of(op).operands) operands.resize(traits_of(op).operands);
  auto made = std::make_unique<Node>(Node{op, std::move(name), std::move(operands), {}, std::move(attributes)});
  std::vector<Type> types = infer(*made);
  Node* node = nodes_.emplace_back(std::move(made)).get();
  for (Type& type : types) node->outputs.emplace_back(add_value({}, std::move(type)))->producer = node;
  for (Value* operand : node->operands) {
    if (operand != nullptr) operand->users.push_back(node);
  }
  return node;
}

Value* Graph::add(Op op, std::vector<Value*> operands, Attributes attributes, std::string name) {
  return add_node(op, std::move(operands), std::move(attributes), std::move(name))->output();
}

void Graph::add_output(std::string name, Value* value) { outputs_.push_back({std::move(name), value}); }

void Graph::set_operand(Node* node, int index, Value* to) {
  remove_user(node->operands.at(index), node);
  node->operands[index] = to;
  if (to != nullptr) to->users.push_back(node);
}

void Graph::set_output(int index, Value* to) { outputs_.at(index).value = to; }

void Graph::replace_uses(Value* from, Value* to, const Node* except) {
  if (from == to) return;
  std::erase_if(from->users, [&](Node* user) {
    if (user == except) return false;
    *std::find(user->operands.begin(), user->operands.end(), from) = to;
    to->users.push_back(user);
    return true;
  });
  for (Output& output : outputs_) {
    if (output.value == from) output.value = to;
  }
}

void Graph::erase_if_unused(Node* node) {
  for (std::vector<Node*> pending{node}; !pending.empty();) {
    Node* next = pending.back();
    pending.pop_back();
    if (next == nullptr || is_erased(next)) continue;
    if (std::any_of(next->outputs.begin(), next->outputs.end(), [&](Value* x) { return is_used(x); })) continue;
    for (Value* output : next->outputs) output->producer = nullptr;
    for (Value* operand : next->operands) {
      remove_user(operand, next);
      if (operand != nullptr) pending.push_back(operand->producer);
    }
  }
}

void Graph::tidy() {
  // Depth first from the outputs, which also keeps each value's life short. A node's id is its first output's.
  enum State : char { kUnseen, kOpen, kDone };
  std::vector<State> states(values_.size(), kUnseen);
  std::vector<std::unique_ptr<Node>> owners(values_.size());
  for (auto& node : nodes_) owners[node->output()->id] = std::move(node);
  nodes_.clear();
  std::vector<std::pair<Node*, size_t>> stack;
  const auto visit = [&](const Value* value) {
    if (value == nullptr || value->producer == nullptr) return;
    State& state = states[value->producer->output()->id];
    if (state == kOpen) fail(SERRATE_ERROR_INTERNAL, "node '{}' depends on itself", value->producer->name);
    if (state == kUnseen) stack.emplace_back(value->producer, 0);
    if (state == kUnseen) state = kOpen;
  };
  for (const Output& output : outputs_) {
    for (visit(output.value); !stack.empty();) {
      Node* node = stack.back().first;
      if (stack.back().second < node->operands.size()) {
        visit(node->operands[stack.back().second++]);
      } else {
        states[node->output()->id] = kDone;
        nodes_.push_back(std::move(owners[node->output()->id]));
        stack.pop_back();
      }
    }
  }

  std::vector<std::unique_ptr<Value>> kept;
  const auto keep = [&](const Value* value) {
    if (value == nullptr || values_[value->id] == nullptr) return;
    kept.emplace_back(std::move(values_[value->id]))->users.clear();
  };
  for (const Value* input : inputs_) keep(input);
  for (const auto& node : nodes_) {
    for (Value* operand : node->operands) {
      keep(operand);
      if (operand != nullptr) operand->users.push_back(node.get());
    }
    for (const Value* output : node->outputs) keep(output);
  }
  for (const Output& output : outputs_) keep(output.value);
  values_ = std::move(kept);
  for (int id = 0; id < value_count(); ++id) values_[id]->id = id;
}

void Graph::check_equal(const Dim& a, const Dim& b, const std::string& node) {
  const auto is_known = [&](const Assumption& known) { return known.left == a && known.right == b; };
  if (a == b || std::any_of(assumptions_.begin(), assumptions_.end(), is_known)) return;
  if (is_equal(a, b) == 0)
    fail(SERRATE_ERROR_INVALID_ARGUMENT, "the sizes {} and {} must be equal", a.text(), b.text());
  require_supported(assumptions_.size() < kMaxAssumptions, "the sizes need more than {} checks in each run, the limit",
                    kMaxAssumptions);
  assumptions_.push_back({a, b, node});
}

void Graph::assume_equal(const Dim& a, const Dim& b, const std::string& node) {
  check_equal(a, b, node);
  const bool forwards = can_replace(a, b);
  if (a == b || (!forwards && !can_replace(b, a))) return;
  // It keeps copies, since the arguments may be among what changes.
  Substitution substitution(forwards ? a : b, forwards ? b : a);
  const auto rewrite = [&](Shape& dims) {
    for (Dim& dim : dims) dim = substitution.apply(dim);
  };
  for (const auto& value : values_) rewrite(value->type.shape);
  for (const auto& each : nodes_) {
    for (auto& attribute : each->attributes) {
      if (auto* dims = std::get_if<Shape>(&attribute.second)) rewrite(*dims);
    }
  }
}

std::vector<Node*> Graph::nodes() const {
  std::vector<Node*> nodes;
  nodes.reserve(nodes_.size());
  for (const auto& node : nodes_) nodes.push_back(node.get());
  return nodes;
}

bool Graph::is_output(const Value* value) const {
  return std::any_of(outputs_.begin(), outputs_.end(), [&](const Output& output) { return output.value == value; });
}

void verify(const Graph& graph) {
  std::vector<bool> defined(graph.value_count());
  std::vector<size_t> uses(graph.value_count());
  for (const Value* input : graph.inputs()) defined.at(input->id) = true;
  const auto is_defined = [&](const Value* x) { return x->constant.has_value() || defined.at(x->id); };
  const std::vector<Node*> nodes = graph.nodes();
  for (const Node* node : nodes) {
    try {
      for (const Value* operand : node->operands) {
        if (operand == nullptr) continue;
        require(is_defined(operand), "it reads a value before that is computed");
        ++uses.at(operand->id);
      }
      const std::vector<Type> types = infer(*node);
      require(types.size() == node->outputs.size(), "it has {} outputs, not {}", node->outputs.size(), types.size());
      for (size_t i = 0; i < types.size(); ++i) {
        const Value* output = node->outputs[i];
        require(output->producer == node && !is_defined(output), "an output has another producer");
        require(output->type == types[i], "it gives {}, not {}", types[i].text(), output->type.text());
        defined[output->id] = true;
      }
    } catch (const Error& error) {
      fail(SERRATE_ERROR_INTERNAL, "the graph is malformed at {} '{}': {}", name_of(node->op), node->name,
           error.what());
    }
  }
  for (const Node* node : nodes) {
    for (const Value* operand : node->operands) {
      if (operand != nullptr && operand->users.size() != uses[operand->id]) {
        fail(SERRATE_ERROR_INTERNAL, "the graph is malformed at '{}': an operand's users are miscounted", node->name);
      }
    }
  }
  for (const Output& output : graph.outputs()) {
    if (!is_defined(output.value)) fail(SERRATE_ERROR_INTERNAL, "nothing computes the output '{}'", output.name);
  }
}

}  // namespace serrate::graph
