#include "graph/executor/program.hpp"

#include <algorithm>

#include "core/fault_site.hpp"
#include "core/require.hpp"
#include "runtime/context.hpp"

namespace serrate::graph {
namespace {

constexpr int64_t kMostHostConstantBytes = 1 << 20;

// The steps that the slots need.
Routine find_routine(const Program& program, std::span<const int> wanted) {
  Routine routine{{}, std::vector<int>(program.slots.size())};
  for (const int slot : wanted) ++routine.reads[slot];
  for (int index = static_cast<int>(program.steps.size()) - 1; index >= 0; --index) {
    const Step& step = program.steps[index];
    if (std::ranges::none_of(step.outputs, [&](int slot) { return routine.reads[slot] > 0; })) continue;
    routine.steps.push_back(index);
    for (const int slot : step.operands) {
      if (slot != kNoSlot) ++routine.reads[slot];
    }
  }
  std::ranges::reverse(routine.steps);
  return routine;
}

// For each value, the input at the end of its nodes' first operands, or null. For moves, casts and most
// arithmetic, the first operand is the data.
std::vector<const Value*> find_sources(const Graph& graph) {
  std::vector<const Value*> sources(graph.value_count());
  for (const Value* input : graph.inputs()) sources[input->id] = input;
  for (const Node* node : graph.nodes()) {
    if (node->operands.empty() || node->operands[0] == nullptr) continue;
    for (const Value* output : node->outputs) sources[output->id] = sources[node->operands[0]->id];
  }
  return sources;
}

int64_t fault_site_of(const Node& node, const std::vector<const Value*>& sources) {
  const auto origin_of = [&](const Value* indices) -> std::string {
    const Value* input = sources[indices->id];
    if (input == nullptr) return "the model computes it, as it does the positions of a sequence that is too long";
    // The inputs of evaluate() stand for constants, and have no names.
    if (input->name.empty()) return "it comes from the model's constants";
    return fmt::format("it comes from the input '{:.100}'", input->name);
  };
  if (is_gather(node.op)) return add_fault_site({origin_of(node.operands[1])});
  std::vector<std::string> origins;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (role_of(node, i) != Role::kIds) continue;
    origins.push_back(fmt::format("out of range for a table of {} entries; {}", node.operands[i + 1]->size(0).text(),
                                  origin_of(node.operands[i])));
  }
  return origins.empty() ? kModelTag : add_fault_site(origins);
}

class ProgramBuilder {
 public:
  ProgramBuilder(Program& program, const std::shared_ptr<const Context>& context, const Graph& graph,
                 const ExecutorOptions& options)
      : program_(program),
        options_(options),
        is_cuda_(context->is_cuda()),
        precisions_(choose_precisions(graph, options.dtype)),
        sources_(find_sources(graph)),
        uses_done_(graph.value_count()),
        loader_(context) {}

  int add_slot(Value* value) {
    if (value == nullptr) return kNoSlot;
    require_supported(value->dtype() != DType::kFloat8, "'{}' is {}, which a model cannot hold", value->name,
                      name_of(value->dtype()));
    Slot& slot = program_.slots[value->id];
    slot.dtype = precisions_[value->id].stored;
    slot.guarded_output = precisions_[value->id].guarded_output;
    slot.shape = value->shape();
    if (value->constant && !slot.constant) {
      if (is_cuda_ && value->constant->bytes() <= kMostHostConstantBytes) small_.emplace(value->id, *value->constant);
      slot.constant = loader_.load(take_constant(*value), slot.dtype);
    }
    return value->id;
  }

  void add_step(const Node& node) {
    const bool has_kernel =
        node.output()->dtype() != DType::kFloat64 || !is_layer(node.op) || layer_of(node.op).has_float64;
    require_supported(has_kernel, "node '{}': {} has no float64 kernel", node.name, name_of(node.op));
    Step step{node, {}, {}, find_weight(node), fault_site_of(node, sources_), precisions_[node.output()->id]};
    for (size_t i = 0; i < node.operands.size(); ++i) {
      step.operands.push_back(step.weight && role_of(node, i) == Role::kWeight ? kNoSlot : add_slot(node.operands[i]));
    }
    for (Value* output : node.outputs) step.outputs.push_back(add_slot(output));
    program_.steps.push_back(std::move(step));
    if (node.op == Op::kOffsets) add_count(node);
    for (Value* operand : node.operands) {
      if (operand == nullptr) continue;
      if (is_last_use(*operand)) operand->constant.reset();
      ++uses_done_[operand->id];
    }
  }

  void add_output(Value* value) {
    const auto index = static_cast<int>(program_.outputs.size());
    program_.outputs.push_back(add_slot(value));
    while (value->producer && value->producer->op == Op::kReshape) value = value->producer->operands[0];
    program_.slots[value->id].output = index;
  }

  void finish() const { loader_.finish(); }

 private:
  bool is_last_use(const Value& value) const {
    return uses_done_[value.id] + 1 == value.users.size() && value.output_places.empty();
  }

  Constant take_constant(Value& value) const {
    return is_last_use(value) ? std::move(*value.constant) : *value.constant;
  }

  std::optional<Weight> find_weight(const Node& node) {
    const auto form_of = layer_of(node.op).weight_form;
    if (form_of == nullptr) return std::nullopt;
    Value& value = *operand_of(node, Role::kWeight);
    if (!value.constant || value.constant->elements() == 0) return std::nullopt;
    const Precision& precision = precisions_[node.output()->id];
    const auto [transposed, dtype] = form_of(node, precision.computed, options_.int8_linears && precision.may_round);
    Weight& weight = weights_[{value.id, transposed, dtype}];
    if (!weight.values) weight = loader_.load_weight(take_constant(value), transposed, dtype);
    return weight;
  }

  void add_count(const Node& node) {
    Count count{find_routine(program_, {&node.output()->id, 1}), *node.dims("tokens")[0].symbol_index(),
                node.operands[0]->shape()};
    std::vector<int> constants;
    for (int slot = 0; slot < std::ssize(program_.slots); ++slot) {
      if (program_.slots[slot].constant && count.routine.reads[slot] > 0) constants.push_back(slot);
    }
    count.suits_host =
        is_cuda_ && std::ranges::none_of(count.routine.steps, [&](int i) { return is_layer(program_.steps[i].op); }) &&
        std::ranges::all_of(constants, [&](int slot) { return small_.contains(slot); });
    if (count.suits_host) {
      WeightLoader host(host_context());
      for (const int slot : constants)
        program_.slots[slot].host_constant = host.load(small_.at(slot), precisions_[slot].stored);
    }
    program_.counts.push_back(std::move(count));
  }

  Program& program_;
  const ExecutorOptions& options_;
  bool is_cuda_;
  std::vector<Precision> precisions_;
  std::vector<const Value*> sources_;
  std::vector<size_t> uses_done_;
  std::map<int, Constant> small_;                           // On a GPU, by slot: what a Count may need on the host.
  std::map<std::tuple<int, bool, DType>, Weight> weights_;  // Layers may share one.
  WeightLoader loader_;
};

}  // namespace

Program::Program(const std::shared_ptr<const Context>& context, Graph& graph, const ExecutorOptions& options)
    : slots(graph.value_count()), allow_tf32(options.allow_tf32) {
  ProgramBuilder builder(*this, context, graph, options);
  for (Value* input : graph.inputs()) inputs.push_back(builder.add_slot(input));
  for (const Node* node : graph.nodes()) builder.add_step(*node);
  for (const Output& output : graph.outputs()) builder.add_output(output.value);
  whole = find_routine(*this, outputs);
  builder.finish();
}

const std::shared_ptr<const Context>& host_context() {
  // Never destroyed, since other threads may still run at exit.
  static const auto& context = *new std::shared_ptr<const Context>([] {
    serrate_context_options options{};
    options.device_type = SERRATE_DEVICE_CPU;
    options.threads = 1;
    return open_context(options);
  }());
  return context;
}

}  // namespace serrate::graph
