#include "graph/executor/program.hpp"

#include <algorithm>

#include "core/fault_site.hpp"
#include "core/require.hpp"
#include "graph/analysis/magnitude.hpp"
#include "runtime/context.hpp"

namespace serrate::graph {
namespace {

constexpr int64_t kMostHostConstantBytes = 1 << 20;

// The steps that the slots need.
Routine find_routine(const Program& program, std::span<const int> wanted) {
  const std::vector<int> zeros(program.slots.size());
  Routine routine{{}, zeros, zeros, std::vector<int>(program.steps.size(), kAlways)};
  std::vector<int> conditions(program.slots.size(), kAlways);
  for (const int slot : wanted) ++routine.reads[slot];
  for (int index = static_cast<int>(program.steps.size()) - 1; index >= 0; --index) {
    const Step& step = program.steps[index];
    if (std::ranges::none_of(step.outputs, [&](int slot) { return routine.reads[slot] > 0; })) continue;
    routine.steps.push_back(index);
    if (program.reads_quantized(step)) ++routine.quantized_reads[step.operands[0]];
    const int own = step.outputs.size() == 1 ? conditions[step.outputs[0]] : kAlways;
    const int condition = routine.conditions[index] = step.condition != kAlways ? step.condition : own;
    for (const int slot : step.operands) {
      if (slot == kNoSlot) continue;
      conditions[slot] = routine.reads[slot]++ == 0 || conditions[slot] == condition ? condition : kAlways;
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

// A product of a norm's rows is bounded, and FP8 has the range to spare for that. The norm's own rows keep a scale
// each: that makes their outlier channel exact, whose rounding would otherwise outweigh all the rest.
float find_float8_scale(const Value& x) {
  if (!x.producer || x.producer->op != Op::kLinear || !ball_of_norm(x.producer->operands[0])) return 0;
  const double scale = bound_each(x) / kFloat8Limit;
  return scale > 0x1p-60 && scale < 0x1p60 ? static_cast<float>(scale) : 0;
}

// The views of a linear layer's result follow it at once, so a later step can tell which columns are still to be read.
std::vector<const Node*> in_running_order(const Graph& graph) {
  std::vector<const Node*> order;
  std::vector<bool> is_early(graph.value_count());
  std::vector<std::vector<const Node*>> views(graph.value_count());
  for (const Node* node : graph.nodes()) {
    if (is_view(node->op)) views[node->operands[0]->id].push_back(node);
  }
  for (const Node* node : graph.nodes()) {
    if (is_early[node->output()->id]) continue;
    order.push_back(node);
    for (size_t i = order.size() - 1; node->op == Op::kLinear && i < order.size(); ++i) {
      for (const Node* view : views[order[i]->output()->id]) {
        order.push_back(view);
        is_early[view->output()->id] = true;
      }
    }
  }
  return order;
}

class ProgramBuilder {
 public:
  ProgramBuilder(Program& program, const std::shared_ptr<const Context>& context, const Graph& graph,
                 const ExecutorOptions& options, WeightLoader& loader)
      : program_(program),
        graph_(graph),
        options_(options),
        is_cuda_(context->is_cuda()),
        is_hopper_(context->is_hopper()),
        attentions_(std::ranges::count(std::vector<Node*>(graph.nodes()), Op::kAttention, &Node::op)),
        precisions_(choose_precisions(graph, options.dtype)),
        sources_(find_sources(graph)),
        loader_(loader) {}

  int add_slot(const Value* value) {
    if (value == nullptr) return kNoSlot;
    require_supported(value->dtype() != DType::kFloat8, "'{}' is {}, which a model cannot hold", value->name,
                      name_of(value->dtype()));
    Slot& slot = program_.slots[value->id];
    if (slot.dtype != DType::kNone) return value->id;
    slot.dtype = precisions_[value->id].stored;
    slot.guarded_output = precisions_[value->id].guarded_output;
    slot.shape = value->shape();
    if (value->constant) {
      constants_.emplace(value->id, &*value->constant);
      loader_.request(*value->constant, slot.dtype, slot.constant);
    }
    return value->id;
  }

  void add_step(const Node& node) {
    const bool has_kernel =
        node.output()->dtype() != DType::kFloat64 || !is_layer(node.op) || layer_of(node.op).has_float64;
    require_supported(has_kernel, "node '{}': {} has no float64 kernel", node.name, name_of(node.op));
    Step& step = program_.steps.emplace_back(
        Step{node, {}, {}, {}, false, fault_site_of(node, sources_), precisions_[node.output()->id]});
    request_weight(node, step);
    for (size_t i = 0; i < node.operands.size(); ++i) {
      step.operands.push_back(step.weight && role_of(node, i) == Role::kWeight ? kNoSlot : add_slot(node.operands[i]));
    }
    for (Value* output : node.outputs) step.outputs.push_back(add_slot(output));
    attentions_done_ += node.op == Op::kAttention;
    if (node.op == Op::kOffsets) add_count(node);
    if (node.op == Op::kIfAny) step.condition = *node.operands[1]->producer->dims("tokens")[0].symbol_index();
  }

  void add_output(const Value* value) {
    const auto index = static_cast<int>(program_.outputs.size());
    program_.outputs.push_back(add_slot(value));
    while (value->producer && value->producer->op == Op::kReshape) value = value->producer->operands[0];
    program_.slots[value->id].output = index;
  }

 private:
  void request_weight(const Node& node, Step& step) {
    const auto form_of = layer_of(node.op).weight_form;
    if (form_of == nullptr) return;
    const Value& value = *operand_of(node, Role::kWeight);
    if (!value.constant || value.constant->elements() == 0) return;
    const Precision& precision = step.precision;
    const Value* x = node.operands[0];
    while (x->producer && is_view(x->producer->op)) x = x->producer->operands[0];
    const bool is_fused = is_hopper_ && size_of(precision.computed) == 2;
    const float fixed_scale =
        is_fused && options_.quantized == DType::kFloat8 ? find_float8_scale(*node.operands[0]) : 0;
    // There, the product before quantises its own result. Attention's would take a pass, which costs what it saves. So
    // does finding the scales of a product's wide rows, whose tiles must all wait for each other.
    const auto follows = [&](Op op) { return x->producer && x->producer->op == op; };
    const bool costs_more = is_fused && (follows(Op::kAttention) ||
                                         (fixed_scale == 0 && (follows(Op::kLinear) || follows(Op::kGatedLinear))));
    // The last layers cancel large activations, and FP8's three bits do not bear that.
    const bool is_late = options_.quantized == DType::kFloat8 && attentions_ > 0 && attentions_done_ + 1 >= attentions_;
    const DType quantized = precision.may_round && !costs_more && !is_late ? options_.quantized : DType::kNone;
    loader_.request(*value.constant, form_of(node, precision.computed, quantized), step.weight.emplace());
    step.has_constant_parameters = std::all_of(node.operands.begin() + 1, node.operands.end(),
                                               [](const Value* each) { return each == nullptr || each->constant; });
    Slot& slot = program_.slots[node.operands[0]->id];
    if (slot.quantization.dtype != DType::kNone) return;
    slot.quantization = step.weight->form;
    if (slot.quantization.dtype == DType::kFloat8) slot.fixed_scale = fixed_scale;
  }

  void add_count(const Node& node) {
    const int symbol = *node.dims("tokens")[0].symbol_index();
    if (graph_.symbols()[symbol].source != Symbol::Source::kTokenCount) return;
    Count count{find_routine(program_, {&node.output()->id, 1}), symbol, node.operands[0]->shape()};
    std::map<int, const Constant*> read = constants_;
    std::erase_if(read, [&](const auto& each) { return count.routine.reads[each.first] == 0; });
    count.suits_host =
        is_cuda_ && std::ranges::none_of(count.routine.steps, [&](int i) { return is_layer(program_.steps[i].op); }) &&
        std::ranges::all_of(read, [](const auto& each) { return each.second->bytes() <= kMostHostConstantBytes; });
    if (count.suits_host) {
      WeightLoader host(host_context());
      for (const auto& [slot, constant] : read) {
        program_.slots[slot].host_constant = host.load(*constant, precisions_[slot].stored);
      }
    }
    program_.counts.push_back(std::move(count));
  }

  Program& program_;
  const Graph& graph_;
  const ExecutorOptions& options_;
  bool is_cuda_, is_hopper_;
  int64_t attentions_, attentions_done_ = 0;
  std::vector<Precision> precisions_;
  std::vector<const Value*> sources_;
  std::map<int, const Constant*> constants_;  // By slot.
  WeightLoader& loader_;
};

}  // namespace

Program::Program(const std::shared_ptr<const Context>& context, const Graph& graph, const ExecutorOptions& options,
                 WeightLoader& loader)
    : slots(graph.value_count()), allow_tf32(options.allow_tf32) {
  steps.reserve(graph.nodes().size());  // The loader keeps the addresses of their weights.
  ProgramBuilder builder(*this, context, graph, options, loader);
  for (Value* input : graph.inputs()) inputs.push_back(builder.add_slot(input));
  for (const Node* node : in_running_order(graph)) builder.add_step(*node);
  for (const Output& output : graph.outputs()) builder.add_output(output.value);
  whole = find_routine(*this, outputs);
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
