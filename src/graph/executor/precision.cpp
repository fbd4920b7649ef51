// Layers on activations compute in the chosen type. Layers on positions, lengths and masks keep the graph's, and in
// float16 a residual stream is float32. Other arithmetic is done in float32, and its result keeps the graph's type,
// unless that is the narrower or only layers read it.
#include "graph/executor/precision.hpp"

#include <algorithm>

#include "graph/analysis/magnitude.hpp"
#include "graph/operators/layer.hpp"
#include "graph/passes/passes.hpp"
#include "serrate/jagged.h"
#include "serrate/linear.h"

namespace serrate::graph {
namespace {

// A rounded layer gives an activation. A norm, an attention or an activation function takes a value one step further,
// so a network that starts from integers is rounded all the same.
enum class Origin {
  kExact,  // Positions, lengths and masks: made of integers, or floats that are read as those are.
  kData,   // Any other float input, or rows of a table.
  kActivation
};

constexpr double kLargestFloat16 = 65504;

bool may_change(DType dtype) { return is_float(dtype) && dtype != DType::kFloat64; }

bool moves_first_operand(Op op) { return is_view(op) || is_gather(op) || op == Op::kPack || op == Op::kUnpack; }
bool goes_by_positions(const Node& node, size_t index) {
  return role_of(node, index) == Role::kScoreTerm || role_of(node, index) == Role::kAngles;
}
bool is_product(Op op) { return layer_of(op).is_product; }
// A sum or a maximum of packed rows stands for a reduction, and like one keeps the graph's type and may give -inf.
bool is_packed_reduction(const Node& node) {
  return node.op == Op::kPool && node.integer("reduction") != SERRATE_REDUCE_MEAN;
}
bool reads_stream(const Node& node) { return takes(node.op, Role::kResidual); }

// Whether a small error in the operand can make a large one in the result.
bool needs_exact_operand(const Node& node, size_t index) {
  const Op op = node.op;
  return op == Op::kSin || op == Op::kCos || op == Op::kFloor || op == Op::kCeil || op == Op::kRemainder ||
         (op == Op::kDivide && index == 1) || !is_float(node.output()->dtype()) || goes_by_positions(node, index);
}

bool is_nonlinear(const Node& node) {
  return node.op == Op::kSoftmax || (is_layer(node.op) && !is_product(node.op)) ||
         node.integer("activation") != SERRATE_ACTIVATION_NONE;
}

bool adds_activations(const Node& node) {
  return node.op == Op::kAdd && !node.operands[0]->constant && !node.operands[1]->constant;
}

bool is_normalized(const Value* value) {
  constexpr int kMostMoves = 16;
  for (int moves = 0; moves < kMostMoves && value->producer; ++moves) {
    const Node& move = *value->producer;
    const bool follows_fill =
        move.op == Op::kConcat && move.operands.size() == 2 && unexpanded(move.operands[0])->constant;
    if (!moves_first_operand(move.op) && move.op != Op::kCast && !follows_fill) break;
    value = move.operands[follows_fill ? 1 : 0];
  }
  const Node* node = value->producer;
  return node && layer_of(node->op).normalizes && value == node->output();
}

// What must be seen of a value, because its readers would hide it or it is an output.
enum class Watch { kNothing, kInf, kInfAndNan };

// What a node can turn into a finite number that is wrong. Beyond these, Inf and NaN are handed on.
Watch hidden_by(const Node& node, size_t index) {
  if (!is_float(node.output()->dtype())) return Watch::kInfAndNan;
  constexpr Op kSaturating[] = {Op::kExp, Op::kErf,   Op::kTanh,      Op::kSigmoid,   Op::kSign,   Op::kMin,
                                Op::kMax, Op::kPower, Op::kReduceMax, Op::kReduceMin, Op::kSoftmax};
  const bool hides = std::ranges::count(kSaturating, node.op) > 0 ||
                     (node.op == Op::kPool && node.integer("reduction") == SERRATE_REDUCE_MAX) ||
                     ((node.op == Op::kDivide || node.op == Op::kRemainder) && index == 1) ||
                     role_of(node, index) == Role::kScoredRows;
  return hides ? Watch::kInf : Watch::kNothing;
}

class Chooser {
 public:
  Chooser(const Graph& graph, DType chosen)
      : graph_(graph),
        nodes_(graph.nodes()),
        backwards_(nodes_.rbegin(), nodes_.rend()),
        chosen_(chosen),
        precisions_(graph.value_count()),
        is_wide_(graph.value_count()) {}

  std::vector<Precision> choose() {
    find_activations();
    if (chosen_ == DType::kFloat16) find_streams();
    for (const Node* node : nodes_) {
      if (is_layer(node->op)) of(node->output()).computed = compute_type(*node);
    }
    choose_stored();
    if (chosen_ == DType::kFloat16) place_guards();
    return std::move(precisions_);
  }

 private:
  Precision& of(const Value* value) { return precisions_[value->id]; }

  std::vector<bool> find_exact_needs() const {
    std::vector<bool> needs(graph_.value_count());
    for (const Node* node : backwards_) {
      const bool passes_on =
          needs[node->output()->id] && node->op != Op::kSoftmax && (is_product(node->op) || !is_layer(node->op));
      for (size_t i = 0; i < node->operands.size(); ++i) {
        if (node->operands[i] && (passes_on || needs_exact_operand(*node, i))) needs[node->operands[i]->id] = true;
      }
    }
    return needs;
  }

  void find_activations() {
    const std::vector<bool> needs_exact = find_exact_needs();
    std::vector<Origin> origins(graph_.value_count());
    const auto as_source = [&](const Value* x) { return needs_exact[x->id] ? Origin::kExact : Origin::kData; };
    for (const Value* input : graph_.inputs()) origins[input->id] = as_source(input);
    for (const Node* node : nodes_) {
      const Value* result = node->output();
      std::vector<Origin> read;
      for (size_t i = 0; i < node->operands.size(); ++i) {
        const Value* x = node->operands[i];
        if (x && !x->constant && is_float(x->dtype()) && !goes_by_positions(*node, i)) read.push_back(origins[x->id]);
      }
      const bool reads_table = is_layer(node->op) || moves_first_operand(node->op);
      if (read.empty()) read = {reads_table ? as_source(result) : Origin::kExact};
      auto [least, origin] = std::ranges::minmax(read);
      of(result).may_round = is_layer(node->op) && !is_packed_reduction(*node) &&
                             (least == Origin::kActivation || (least == Origin::kData && !needs_exact[result->id]));
      if (is_nonlinear(*node)) origin = origin == Origin::kExact ? Origin::kData : Origin::kActivation;
      if (of(result).may_round) origin = Origin::kActivation;
      if (node->op == Op::kCumulativeSum && origin == Origin::kData) origin = Origin::kExact;
      for (const Value* output : node->outputs) origins[output->id] = origin;
    }
  }

  // A stream passes float16's range in T5 and Gemma, and so may each term that is added to it.
  void find_streams() {
    std::vector<bool> is_sum(graph_.value_count());
    for (const Node* node : nodes_) {
      const bool reads_sum = std::ranges::any_of(node->operands, [&](Value* x) { return x && is_sum[x->id]; });
      is_sum[node->output()->id] = adds_activations(*node) || (reads_sum && !is_layer(node->op));
      if (node->outputs.size() > 1) is_sum[node->outputs[1]->id] = true;
    }
    for (const Node* node : backwards_) {
      const Value* result = node->output();
      // A norm that is not fused reads its stream by arithmetic.
      const auto computes = [](const Node* user) { return traits_of(user->op).elementwise; };
      const bool is_stream =
          adds_activations(*node) && (graph_.is_output(result) || std::ranges::any_of(result->users, computes));
      const bool widens = reads_stream(*node) ? is_wide_norm(*node, is_sum)
                                              : is_stream || (is_wide_[result->id] && !is_layer(node->op));
      for (const Value* operand : node->operands) {
        if (widens && operand && !operand->constant) is_wide_[operand->id] = true;
      }
      if (widens && reads_stream(*node)) is_wide_[node->outputs[1]->id] = true;
    }
  }

  // The sum of a post-norm model starts afresh from a norm, and nothing else reads it.
  bool is_wide_norm(const Node& norm, const std::vector<bool>& is_sum) const {
    const Value *x = operand_of(norm, Role::kRows), *residual = operand_of(norm, Role::kResidual);
    const Value* sum = norm.outputs[1];
    if (is_sum[x->id] || is_wide_[x->id] || is_wide_[norm.output()->id]) return true;
    if (!sum->users.empty() || graph_.is_output(sum)) return true;
    return residual && (is_sum[residual->id] || !(is_normalized(x) || is_normalized(residual)));
  }

  // A file in float16 says itself what overflows.
  bool stays_wide(const Value* value) const { return is_wide_[value->id] && value->dtype() != DType::kFloat16; }

  DType compute_type(const Node& layer) {
    const DType own = layer.output()->dtype();
    if (chosen_ == DType::kNone || !may_change(own)) return own;
    if (reads_stream(layer) && stays_wide(layer.outputs[1])) return DType::kFloat32;
    const auto is_too_large = [](const Value* x) { return x && x->constant && bound_each(*x) > kLargestFloat16; };
    if (chosen_ == DType::kFloat16 && !takes(layer.op, Role::kScoreTerm) &&
        std::ranges::any_of(layer.operands, is_too_large)) {
      return own;
    }
    return of(layer.output()).may_round || chosen_ == DType::kFloat32 ? chosen_ : own;
  }

  // For each value, whether anything reads it but layers that convert it to the chosen type.
  std::vector<bool> find_other_readers() {
    std::vector<bool> found(graph_.value_count());
    for (const Output& output : graph_.outputs()) found[output.value->id] = true;
    for (const Node* node : backwards_) {
      const Value* result = node->output();
      const bool passes_on = is_view(node->op) && !found[result->id];
      for (size_t i = 0; i < node->operands.size(); ++i) {
        const bool is_wide_bias = is_product(node->op) && role_of(*node, i) == Role::kBias && stays_wide(result);
        const bool converts = of(result).computed == chosen_ && !goes_by_positions(*node, i) && !is_wide_bias &&
                              role_of(*node, i) != Role::kWeightScale;
        if (node->operands[i] && !passes_on && !converts) found[node->operands[i]->id] = true;
      }
    }
    return found;
  }

  void choose_stored() {
    const std::vector<bool> has_other_reader = find_other_readers();
    const auto choose = [&](const Value* value) {
      const bool widens = size_of(chosen_) > size_of(value->dtype()) && !graph_.is_output(value);
      const bool changes = chosen_ != DType::kNone && may_change(value->dtype());
      of(value).stored = changes && (widens || !has_other_reader[value->id]) ? chosen_ : value->dtype();
    };
    for (const Value* input : graph_.inputs()) of(input).stored = input->dtype();
    for (const Output& output : graph_.outputs()) {
      if (output.value->constant) choose(output.value);
    }
    for (const Node* node : nodes_) {
      for (const Value* operand : node->operands) {
        if (operand && operand->constant) choose(operand);
      }
      const Value* result = node->output();
      choose(result);
      if (is_view(node->op)) of(result).stored = of(node->operands[0]).stored;
      if (!is_layer(node->op)) continue;
      const DType computed = of(result).computed;
      for (const Value* output : node->outputs) of(output).stored = computed;
      if (is_product(node->op) && stays_wide(result) && computed == DType::kFloat16)
        of(result).stored = DType::kFloat32;
      // Converted once, for all the layers that read it.
      if (reads_stream(*node) && computed != chosen_ && !has_other_reader[result->id]) choose(result);
    }
  }

  bool narrows(const Value* value) {
    return of(value).stored == DType::kFloat16 && value->dtype() != DType::kFloat16 && !is_view(value->producer->op);
  }

  // Checks as late as it can: the last layers before an output, which are ahead of any mask's -inf, and what a reader
  // would hide. That is mostly queries and keys, which need no check if they are proved to be in range.
  void place_guards() {
    std::vector<bool> may_overflow(graph_.value_count());
    for (const Node* node : nodes_) {
      const bool inherits = std::ranges::any_of(node->operands, [&](Value* x) { return x && may_overflow[x->id]; });
      const bool converts =
          of(node->output()).computed == DType::kFloat16 && node->output()->dtype() != DType::kFloat16;
      for (const Value* value : node->outputs) may_overflow[value->id] = inherits || converts || narrows(value);
    }
    std::vector<Watch> watches(graph_.value_count());
    std::vector<int> reached(graph_.value_count());
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i) {
      watches[graph_.outputs()[i].value->id] = Watch::kInfAndNan;
      reached[graph_.outputs()[i].value->id] = i;
    }
    for (const Node* node : backwards_) {
      Watch passed = Watch::kNothing;
      int output = 0;
      for (const Value* value : node->outputs) {
        const Watch watch = may_overflow[value->id] ? watches[value->id] : Watch::kNothing;
        output = std::max(output, reached[value->id]);
        const bool is_checked = watch == Watch::kInfAndNan ? is_layer(node->op) && !is_packed_reduction(*node)
                                : watch == Watch::kInf ? narrows(value) && !(bound_each(*value) <= kLargestFloat16 / 2)
                                                       : false;
        if (is_checked) of(value).guarded_output = reached[value->id];
        // A norm makes NaN of Inf.
        if (!is_checked && (value != node->output() || !reads_stream(*node))) passed = std::max(passed, watch);
      }
      for (size_t i = 0; i < node->operands.size(); ++i) {
        const Value* operand = node->operands[i];
        if (!operand) continue;
        watches[operand->id] = std::max({watches[operand->id], passed, hidden_by(*node, i)});
        reached[operand->id] = std::max(reached[operand->id], output);
      }
    }
  }

  const Graph& graph_;
  std::vector<Node*> nodes_, backwards_;
  DType chosen_;
  std::vector<Precision> precisions_;
  std::vector<bool> is_wide_;
};

}  // namespace

std::vector<Precision> choose_precisions(const Graph& graph, DType chosen) { return Chooser(graph, chosen).choose(); }

}  // namespace serrate::graph
