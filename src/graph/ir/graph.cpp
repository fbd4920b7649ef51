#include "graph/ir/graph.hpp"

#include <algorithm>
#include <utility>

#include "core/require.hpp"
#include "graph/ir/infer.hpp"
#include "graph/ir/size_index.hpp"

namespace serrate::graph {
namespace {

// Real exports make a handful.
constexpr size_t kMaxAssumptions = 1024;
// Of two equal sizes of inputs the first names both, unless more shapes than this would have to be rewritten.
constexpr size_t kMostRenamed = 64;

// Each takes constant time, however many users the operand has.
void link(Node* node, int index) {
  Value* value = node->operands[index];
  if (value == nullptr) return;
  node->use_places[index] = static_cast<int>(value->users.size());
  value->users.push_back(node);
  value->use_operands.push_back(index);
}

void unlink(const Node* node, int index) {
  Value* value = node->operands.at(index);
  if (value == nullptr) return;
  const size_t place = node->use_places[index];
  value->users[place] = value->users.back();
  value->use_operands[place] = value->use_operands.back();
  value->users[place]->use_places[value->use_operands[place]] = place;
  value->users.pop_back();
  value->use_operands.pop_back();
}

template <class T>
void prefetch(const T* object) {
  for (size_t at = 0; at < sizeof(T); at += 64) __builtin_prefetch(reinterpret_cast<const char*>(object) + at);
  asm volatile("");  // Or GCC drops the loops and calls that only prefetch.
}

void prefetch_lists(const Node* node) {
  prefetch(node->operands.data());
  prefetch(node->outputs.data());
}

void prefetch_lists(const Value* value) {
  prefetch(value->shape().data());
  prefetch(value->users.data());
}

template <class T>
void free_all(std::vector<std::unique_ptr<T>>& objects) {
  std::erase(objects, nullptr);
  for (size_t i = 0; i + 8 < objects.size(); ++i) {
    prefetch(objects[i + 8].get());
    prefetch_lists(objects[i + 4].get());
    objects[i] = nullptr;
  }
}

// A node's outputs and its first few operands.
template <class Action>
void for_values(const Node* node, Action action) {
  for (const Value* output : node->outputs) action(output);
  for (size_t i = 0; i < std::min<size_t>(node->operands.size(), 4); ++i) {
    if (node->operands[i] != nullptr) action(node->operands[i]);
  }
}

void link_all(Node* node) {
  node->use_places.resize(node->operands.size());
  for (int index = 0; index < std::ssize(node->operands); ++index) link(node, index);
}

// Whether `from` can be written as `to` throughout, and that makes things simpler.
bool can_replace(const Dim& from, const Dim& to) {
  if (Polynomial::atom(from) == nullptr) return false;
  if (from.symbol_index() && to.symbol_index()) return *from.symbol_index() > *to.symbol_index();
  if (from.symbol_index()) return Polynomial::atom(to) == nullptr && to.substitute(from, 0) == to;
  return Polynomial::weight(from) >= Polynomial::weight(to) && to.substitute(from, 0) == to;
}

template <class T>
const T* find_attribute(const Attributes& attributes, std::string_view name, const T* absent = nullptr) {
  const auto found = attributes.find(name);
  const T* value = found == attributes.end() ? absent : std::get_if<T>(&found->second);
  if (value == nullptr) fail(SERRATE_ERROR_INTERNAL, "the attribute {} is missing or of another type", name);
  return value;
}

template <class Number>
constexpr Number kZero = 0;

}  // namespace

int64_t Operation::integer(std::string_view key) const { return *find_attribute(attributes, key, &kZero<int64_t>); }
double Operation::number(std::string_view key) const { return *find_attribute(attributes, key, &kZero<double>); }
const Integers& Operation::integers(std::string_view key) const { return *find_attribute<Integers>(attributes, key); }
const Shape& Operation::dims(std::string_view key) const { return *find_attribute<Shape>(attributes, key); }

std::string Type::text() const { return name_of(dtype) + text_of(shape); }

// Each stage reads only what the one before it has fetched.
void Nodes::Iterator::operator++() {
  if (end - ++at <= 12) return;
  prefetch(at[12]);
  prefetch_lists(at[9]);
  for_values(at[6], [](const Value* value) { prefetch(value); });
  for_values(at[3], [](const Value* value) {
    prefetch_lists(value);
    if (value->producer != nullptr) prefetch(value->producer);
  });
}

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
  auto made = std::make_unique<Node>(Node{{op, std::move(name), std::move(attributes)}, std::move(operands)});
  std::vector<Type> types = infer(*made);
  Node* node = nodes_.emplace_back(std::move(made)).get();
  for (Type& type : types) node->outputs.emplace_back(add_value({}, std::move(type)))->producer = node;
  link_all(node);
  return node;
}

Value* Graph::add(Op op, std::vector<Value*> operands, Attributes attributes, std::string name) {
  return add_node(op, std::move(operands), std::move(attributes), std::move(name))->output();
}

void Graph::add_output(std::string name, Value* value) {
  value->output_places.push_back(static_cast<int>(outputs_.size()));
  outputs_.push_back({std::move(name), value});
}

void Graph::set_operand(Node* node, int index, Value* to) {
  unlink(node, index);
  node->operands[index] = to;
  link(node, index);
}

void Graph::set_output(int index, Value* to) {
  std::erase(outputs_.at(index).value->output_places, index);
  outputs_[index].value = to;
  to->output_places.push_back(index);
}

void Graph::replace_uses(Value* from, Value* to, const Node* except) {
  if (from == to) return;
  const std::vector<Node*> users = std::exchange(from->users, {});
  const Places operands = std::exchange(from->use_operands, {});
  for (size_t i = 0; i < users.size(); ++i) {
    if (users[i] != except) users[i]->operands[operands[i]] = to;
    link(users[i], static_cast<int>(operands[i]));
  }
  for (const int place : std::exchange(from->output_places, {})) {
    outputs_[place].value = to;
    to->output_places.push_back(place);
  }
}

void Graph::erase_if_unused(Node* node) {
  for (std::vector<Node*> pending{node}; !pending.empty();) {
    Node* next = pending.back();
    pending.pop_back();
    if (next == nullptr || is_erased(next)) continue;
    if (std::any_of(next->outputs.begin(), next->outputs.end(), [&](Value* x) { return is_used(x); })) continue;
    for (Value* output : next->outputs) output->producer = nullptr;
    for (int index = 0; index < std::ssize(next->operands); ++index) {
      unlink(next, index);
      Value* operand = next->operands[index];
      if (operand == nullptr || is_used(operand)) continue;
      operand->constant.reset();
      pending.push_back(operand->producer);
    }
  }
}

void Graph::tidy() {
  // The search jumps about, so it goes through a small copy of the links: the ids of the values that each node reads.
  struct Visit {
    size_t next, end;
    enum : char { kUnseen, kOpen, kDone } state = kUnseen;
  };
  std::vector<Visit> visits;
  std::vector<int> reads, producers(values_.size(), -1), stack;
  for (const Node* node : nodes()) {
    const size_t first = reads.size();
    for (const Value* operand : node->operands) {
      if (operand != nullptr) reads.push_back(operand->id);
    }
    for (const Value* output : node->outputs) producers[output->id] = output->producer ? std::ssize(visits) : -1;
    visits.push_back({first, reads.size()});
  }
  std::vector<std::unique_ptr<Node>> unsorted = std::exchange(nodes_, {});
  const auto open = [&](int index) {
    if (index < 0 || visits[index].state == Visit::kDone) return;
    if (std::exchange(visits[index].state, Visit::kOpen) == Visit::kOpen) {
      fail(SERRATE_ERROR_INTERNAL, "node '{}' depends on itself", unsorted[index]->name);
    }
    stack.push_back(index);
  };
  // Depth first from the outputs, which also keeps each value's life short.
  for (const Output& output : outputs_) {
    for (open(producers[output.value->id]); !stack.empty();) {
      if (Visit& visit = visits[stack.back()]; visit.next < visit.end) {
        open(producers[reads[visit.next++]]);
      } else {
        visit.state = Visit::kDone;
        nodes_.push_back(std::move(unsorted[stack.back()]));
        stack.pop_back();
      }
    }
  }

  std::vector<std::unique_ptr<Value>> unkept = std::exchange(values_, {});
  const auto keep = [&](Value* value) {
    if (value == nullptr || (value->id < value_count() && values_[value->id].get() == value)) return;
    values_.push_back(std::move(unkept[std::exchange(value->id, value_count())]));
    value->users.clear();
    value->use_operands.clear();
  };
  for (Value* input : inputs_) keep(input);
  for (Node* node : nodes()) {
    for (Value* operand : node->operands) keep(operand);
    link_all(node);
    for (Value* output : node->outputs) keep(output);
  }
  for (const Output& output : outputs_) keep(output.value);
  free_all(unsorted);
  free_all(unkept);
  sizes_ = nullptr;
  indexed_values_ = indexed_nodes_ = 0;
}

bool Graph::PairOrder::operator()(const std::pair<Dim, Dim>& a, const std::pair<Dim, Dim>& b) const {
  const int first = Polynomial::compare(a.first, b.first);
  return (first != 0 ? first : Polynomial::compare(a.second, b.second)) < 0;
}

void Graph::check_equal(const Dim& a, const Dim& b, const std::string& node) {
  if (a == b || checked_.contains({a, b})) return;
  if (is_equal(a, b) == 0)
    fail(SERRATE_ERROR_INVALID_ARGUMENT, "the sizes {} and {} must be equal", a.text(), b.text());
  require_supported(assumptions_.size() < kMaxAssumptions, "the sizes need more than {} checks in each run, the limit",
                    kMaxAssumptions);
  assumptions_.push_back({a, b, node});
  checked_.emplace(a, b);
}

void Graph::assume_equal(const Dim& a, const Dim& b, const std::string& node) {
  check_equal(a, b, node);
  bool forwards = can_replace(a, b);
  if (a == b || (!forwards && !can_replace(b, a))) return;
  SizeIndex& sizes = indexed_sizes();
  const auto is_input_size = [&](const Dim& size) {
    const std::optional<int> index = size.symbol_index();
    return index && symbols_[*index].source == Symbol::Source::kInputSize;
  };
  if (is_input_size(a) && is_input_size(b) && sizes.count(forwards ? a : b) > kMostRenamed) {
    forwards = sizes.count(a) < sizes.count(b);
  }
  sizes.replace(forwards ? a : b, forwards ? b : a);
}

SizeIndex& Graph::indexed_sizes() {
  if (sizes_ == nullptr) sizes_ = std::make_shared<SizeIndex>();
  for (; indexed_values_ < values_.size(); ++indexed_values_) sizes_->add(values_[indexed_values_]->type.shape);
  for (; indexed_nodes_ < nodes_.size(); ++indexed_nodes_) {
    for (auto& attribute : nodes_[indexed_nodes_]->attributes) {
      if (auto* dims = std::get_if<Shape>(&attribute.second)) sizes_->add(*dims);
    }
  }
  return *sizes_;
}

Nodes Graph::nodes() const {
  Nodes nodes;
  nodes.reserve(nodes_.size());
  for (const auto& node : nodes_) nodes.push_back(node.get());
  return nodes;
}

void verify(const Graph& graph) {
  std::vector<bool> defined(graph.value_count());
  std::vector<size_t> uses(graph.value_count());
  for (const Value* input : graph.inputs()) defined.at(input->id) = true;
  const auto is_defined = [&](const Value* x) { return x->constant.has_value() || defined.at(x->id); };
  for (const Node* node : graph.nodes()) {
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
  for (const Node* node : graph.nodes()) {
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
