// The passes, their order, and the report.
#include "graph/optimize.hpp"

#include <algorithm>
#include <numeric>

#include "core/require.hpp"
#include "graph/ir/copy.hpp"
#include "graph/ir/excerpt.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/take_packed.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph {
namespace {

// Models settle in under ten. The graph is right after every round, so stopping early costs only speed.
constexpr int kMostRounds = 32;
// Any number of nodes may each fold a copy of one weight. Layers that share theirs fold it once a layer.
constexpr int64_t kFoldsPerElement = 32;
constexpr int64_t kLeastFoldingBudget = 1 << 24;

struct Pass {
  const char* name;
  int32_t bit;
  std::vector<std::function<Rule()>> rules;
  std::function<void(Graph&, PassReport&)> then{};
  bool enabled = true;
  PassReport report{};
};

// Normalisation comes first, and again between the rounds of each later pass.
std::vector<Pass> all_passes(const PaddingOptions& padding, std::optional<Graph>* before_packing) {
  using namespace rules;
  return {
      {"normalize",
       SERRATE_PASS_NORMALIZE,
       {drop_identity, drop_neutral_operand, merge_reshapes, merge_transposes, merge_casts, unflatten_transpose,
        unflatten_stack, unflatten_weights, flatten_last, move_scale}},
      {"norm_fuse", SERRATE_PASS_NORM_FUSE, {layer_norm, rms_norm, norm_casts, norm_scale, norm_bias, unflatten_norm}},
      {"activation_fuse", SERRATE_PASS_ACTIVATION_FUSE, {gelu, gelu_tanh, silu}},
      {"linear_fuse",
       SERRATE_PASS_LINEAR_FUSE,
       {linear, linear_bias, unflatten_linear, linear_activation, quantized_linear, quantized_matmul, quantized_scores,
        integer_matmul, gated_linear, split_gated_linear}},
      {"attention_fuse",
       SERRATE_PASS_ATTENTION_FUSE,
       {[=] { return attention(padding.zero_padding); }, unstack_heads, grouped_heads, drop_zero_bias, relative_bias,
        disentangled_bias, causal_mask, key_mask, [=] { return window_mask(padding.zero_padding); }, merge_projections,
        rotary, rotary_pairs, partial_rotary, rotary_casts, norm_transposes, merge_rotaries}},
      {"embedding_norm_fuse", SERRATE_PASS_EMBEDDING_NORM_FUSE, {embedding_norm}},
      {"residual_norm_fuse", SERRATE_PASS_RESIDUAL_NORM_FUSE, {residual_norm}},
      {"remove_padding",
       SERRATE_PASS_REMOVE_PADDING,
       {},
       [=](Graph& graph, PassReport& report) { remove_padding(graph, padding, report, before_packing); }},
  };
}

std::vector<Rule> rules_of(const Pass& pass) {
  std::vector<Rule> made;
  for (const auto& make : pass.rules) made.push_back(make());
  return made;
}

// Repeats a round until it changes nothing. Returns whether that came to pass.
bool settle(Pass& pass, const std::function<bool()>& round) {
  for (int rounds = 0; rounds < kMostRounds; ++rounds) {
    if (!round()) return true;
  }
  pass.report.notes.push_back("stopped after " + std::to_string(kMostRounds) + " rounds, with rules still firing");
  return false;
}

int64_t count_constant_elements(const Graph& graph) {
  std::vector<int64_t> elements(graph.value_count());
  for (const Node* node : graph.nodes()) {
    for (const Value* operand : node->operands) {
      if (operand && operand->constant) elements[operand->id] = operand->constant->elements();
    }
  }
  return std::reduce(elements.begin(), elements.end());
}

void run(Graph& graph, std::vector<Pass>& passes) {
  graph.folding_budget = kLeastFoldingBudget + kFoldsPerElement * count_constant_elements(graph);
  Pass& first = passes.front();
  const std::vector<Rule> normal_form = rules_of(first);
  bool normalizes = first.enabled;
  const auto normalize = [&] {
    normalizes = normalizes && settle(first, [&] {
                   const bool merged = fold_and_merge(graph, first.report);
                   return apply_rules(graph, normal_form, first.report) || merged;
                 });
  };
  normalize();
  for (Pass& pass : std::span(passes).subspan(1)) {
    if (!pass.enabled) continue;
    const std::vector<Rule> own = rules_of(pass);
    settle(pass, [&] {
      const bool fired = apply_rules(graph, own, pass.report);
      if (fired) normalize();
      return fired;
    });
    if (!pass.then) continue;
    pass.then(graph, pass.report);
    normalize();
    pick_rows_early(graph);
  }
  if (graph.folding_budget < 0) {
    first.report.notes.push_back("stopped folding at " + std::to_string(kFoldsPerElement) +
                                 " times the model's own constants; each run computes the rest");
  }
}

std::string text_of(const Pass& pass) {
  std::string done;
  for (const auto& [what, times] : pass.report.counts)
    done.append(done.empty() ? "" : ", ").append(what + " " + std::to_string(times));
  std::string text = std::string(pass.name) + ": " +
                     (!pass.enabled  ? "switched off"
                      : done.empty() ? "no change"
                                     : done) +
                     "\n";
  return text + abridged(pass.report.notes) + abridged(pass.report.refusals);
}

std::string count_of(const Graph& graph, Op op) {
  const std::vector<Node*> nodes = graph.nodes();
  return std::to_string(std::count_if(nodes.begin(), nodes.end(), [=](const Node* node) { return node->op == op; }));
}

std::string run_and_report(Graph& graph, const serrate_model_options& options, bool right_padded,
                           std::optional<Graph>* before_packing) {
  const int32_t disabled = options.disabled_passes;
  if (disabled == SERRATE_PASS_ALL) return "No pass ran: the graph runs as it came.\n";
  std::vector<Pass> passes = all_passes({options.zero_padding != 0, right_padded}, before_packing);
  int32_t known = 0;
  for (Pass& pass : passes) {
    known |= pass.bit;
    pass.enabled = (disabled & pass.bit) == 0;
  }
  // A negative value is "all but some", and so has every unknown bit set.
  require(disabled < 0 || (disabled & ~known) == 0, "disabled_passes is {}; it must join SERRATE_PASS_ values",
          disabled);
  graph.tidy();
  const size_t before = graph.nodes().size();
  run(graph, passes);
  verify(graph);
  std::string report = std::to_string(before) + " nodes became " + std::to_string(graph.nodes().size()) +
                       ". Fused attentions: " + count_of(graph, Op::kAttention) +
                       ". Softmaxes left: " + count_of(graph, Op::kSoftmax) + ".\n";
  for (const Pass& pass : passes) report += text_of(pass);
  return report;
}

}  // namespace

std::string optimize(Graph& graph, const serrate_model_options& options, Graph* unpadded) {
  std::optional<Graph> before_packing;
  std::string report = run_and_report(graph, options, false, unpadded != nullptr ? &before_packing : nullptr);
  if (unpadded == nullptr) return report;
  *unpadded = before_packing ? std::move(*before_packing) : copy_of(graph);
  if (const std::optional<size_t> mask = find_mask_input(*unpadded))
    read_real_tokens(*unpadded, unpadded->inputs()[*mask]);
  if (options.zero_padding == 0 || before_packing) {
    serrate_model_options rest = options;
    rest.disabled_passes |= ~(SERRATE_PASS_NORMALIZE | SERRATE_PASS_REMOVE_PADDING);
    rest.zero_padding = 1;
    run_and_report(*unpadded, rest, true, nullptr);
  }
  return report;
}

}  // namespace serrate::graph
