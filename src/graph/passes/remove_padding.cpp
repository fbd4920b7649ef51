// Packing changes the padded rows of each attention's result, and of all that follows. So first a plan proves that
// every reader of such a value acts on each token alone or cannot see those rows, and only then is the graph changed.
#include <algorithm>
#include <unordered_map>

#include "graph/analysis/elements.hpp"
#include "graph/ir/copy.hpp"
#include "graph/passes/kept_tokens.hpp"
#include "graph/passes/packer.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/take_packed.hpp"
#include "graph/rewrite/matcher.hpp"

namespace serrate::graph {
namespace {

using Group = PaddedAttentions;

std::vector<Group> find_groups(const Graph& graph, bool zero_padding, std::vector<std::string>& notes) {
  std::vector<Group> groups;
  for (const Node* node : graph.nodes()) {
    if (node->op != Op::kAttention || node->operands[operand::kAttentionOffsets]) continue;
    const Value &q = *node->operands[operand::kQuery], &k = *node->operands[operand::kKey];
    const std::optional<PaddingMask> found = find_padding_mask(*node, zero_padding);
    const char* problem = nullptr;
    if (!node->operands[operand::kAttentionBias]) {
      problem = "it has no padding mask";
    } else if (node->integer("doubled_keys") != 0 || (!found && !zero_padding && find_padding_mask(*node, true))) {
      problem = "its mask is not proved to outweigh the scores; zero_padding needs no such proof";
    } else if (q.size(1) != k.size(1) || !Tokens{q.size(0), q.size(1)}.have_common_source(q, k)) {
      problem = "its queries and keys do not come from the same tokens";
    } else if (q.size(1) == 1) {
      problem = "each sequence has one token";
    } else if (!found) {
      problem = "no [batch, length] mask is proved to hide its padded keys";
    }
    if (problem) {
      notes.push_back("padding stays in " + describe(*node) + ": " + problem);
      continue;
    }
    auto group = std::find_if(groups.begin(), groups.end(), [&](const Group& g) { return g.mask == found->mask; });
    if (group == groups.end()) group = groups.insert(group, {found->mask, {}});
    group->attentions.emplace(node, *found);
  }
  return groups;
}

// The attention's bias, if that is one number for each key.
Value* key_bias_of(const Node& attention, const Value& mask) {
  Value* bias = unexpanded(attention.operands[operand::kAttentionBias]);
  return bias->shape() == Shape{mask.size(0), 1, 1, mask.size(1)} ? bias : nullptr;
}

// Gives packed attentions the least bias that each run needs. That is none unless the run keeps some padding. Then it
// is one number for each key, and the graph's own square only if a row is not covered.
class Biases {
 public:
  // `kept` is absent if only real tokens are, and `whole` if each row is covered.
  Biases(Graph& graph, Packer& packer, Value* mask, const Pattern& kept, const Pattern& whole)
      : graph_(graph), packer_(packer), mask_(mask), whole_(whole) {
    if (!kept.get()) return;
    const Pattern real = cast(existing(mask), DType::kBool), padding = op(Op::kAnd, {kept, op(Op::kNot, {real})});
    keeps_padding_ = count(whole.get() ? op(Op::kOr, {padding, whole}) : padding);
    real_keys_ = build(graph, reshape(real, {mask->size(0), 1, 1, mask->size(1)}), kPackingName);
  }

  void give(Node& twin, PaddingMask::Rest rest) {
    if (rest == PaddingMask::Rest::kOther) return;
    Value* keys = key_bias_of(twin, *mask_);
    if (!keys && whole_.get()) {
      if (!keeps_whole_) keeps_whole_ = count(op(Op::kExpand, {whole_}).with("shape", mask_->shape()));
      Value* square = packer_.bias_at_row_starts(twin.operands[operand::kAttentionBias]);
      graph_.set_operand(&twin, operand::kFallbackBias, if_any(square, keeps_whole_));
      twin.attributes["fallback_causal"] = twin.integer("causal");
    }
    Value* bias = nullptr;
    if (keeps_padding_) bias = if_any(packer_.to_row_starts(keys ? keys : real_keys_, {0, 3}), keeps_padding_);
    graph_.set_operand(&twin, operand::kAttentionBias, bias);
    if (!keys && rest == PaddingMask::Rest::kCausal) twin.attributes["causal"] = int64_t{1};
  }

 private:
  Value* count(const Pattern& mask) {
    return build(graph_, op(Op::kOffsets, {mask}).with("tokens", Shape{graph_.add_token_count()}), kPackingName);
  }
  Value* if_any(Value* x, Value* offsets) { return graph_.add(Op::kIfAny, {x, offsets}, {}, kPackingName); }

  Graph& graph_;
  Packer& packer_;
  Value* mask_;
  Pattern whole_;
  Value *real_keys_ = nullptr, *keeps_padding_ = nullptr, *keeps_whole_ = nullptr;
};

class Plan {
 public:
  Plan(Graph& graph, const Group& group, const PaddingOptions& options)
      : graph_(graph),
        group_(group),
        zero_padding_(options.zero_padding),
        tokens_{group.mask->size(0), group.mask->size(1)} {
    const std::optional<size_t> input = options.right_padded ? find_mask_input(graph) : std::nullopt;
    is_right_padded_ = input && graph.inputs()[*input] == group.mask;
  }

  // Returns why padding must stay, if it must.
  std::optional<std::string> prove() {
    std::optional<std::string> visible;  // How a caller could tell that padded rows were left out.
    for (Node* node : graph_.nodes()) {
      const bool is_member = group_.attentions.contains(node);
      const auto reads_any = [&](const auto& values) {
        return std::ranges::any_of(node->operands, [&](const Value* x) { return x && values.contains(x); });
      };
      if (!is_member && !reads_any(later_)) continue;
      for (const Value* output : node->outputs) later_.insert(output);
      if (!is_member && !reads_any(changed_)) {
        if (reads_any(masked_)) follow_masked(*node);
      } else if (const std::optional<TokenRead> read = as_token_read(*node, changed_);
                 read && (node->operands.size() == 1 || !later_.contains(node->operands[1]))) {
        (is_right_padded_ && read->reads_first() ? real_reads_ : reads_).push_back(*read);
      } else if (ignores_padding(*node)) {
        masked_readers_.push_back(node);
        follow_masked(*node);
      } else if ((node->op == Op::kAttention && !is_member) || !follow_tokens(*node, changed_)) {
        return describe(*node) + " would read padded rows";
      } else {
        packed_.push_back(node);
        if (!visible && computes_indices(*node))
          visible = describe(*node) + " checks indices that come from padded rows";
      }
    }
    // A caller tells the padded positions by the shape. Where fixed sizes are equal, they could be the wrong ones.
    for (const Output& output : graph_.outputs()) {
      const auto known = changed_.find(output.value);
      if (known == changed_.end()) continue;
      if (known->second != tokens_.fitting_axes(*output.value).front()) {
        return "the shape of the output '" + output.name + "' does not show where its tokens are";
      }
      if (!visible) visible = "the output '" + output.name + "' has padded positions";
    }
    if (zero_padding_ || !visible) return std::nullopt;
    return *visible + "; if you read no padded position, zero_padding saves their work";
  }

  void apply(PassReport& report) {
    const Keeping keeping = choose_keeping();
    const auto once = [&](const Pattern& x) { return x.get() ? existing(build(graph_, x, kPackingName)) : x; };
    const Pattern whole = once(uncovered_rows(group_.mask, keeping));
    const Pattern kept = keeping.keeps_padding() ? once(kept_tokens(group_.mask, keeping, whole)) : Pattern();
    const bool zero_or_one = took_zero_or_one() && !kept.get();
    Packer packer(graph_, build(graph_, kept.get() ? kept : integer_mask(), kPackingName),
                  {.must_be_zero_or_one = zero_or_one, .checks_ids = !zero_padding_});
    Biases biases(graph_, packer, group_.mask, kept, whole);
    for (const Node* node : packed_) {
      Node* twin = packer.add_twin(*node, changed_.at(node->output()));
      if (reads_.empty()) twin->attributes.erase("averages_keyless");  // A real token sees itself.
      if (node->op == Op::kAttention) biases.give(*twin, group_.attentions.at(node).rest);
    }
    connect_poolings(packer);
    connect_readers(packer, keeping.keeps_padding());

    report.count("attention", static_cast<int>(group_.attentions.size()));
    report.count("token-wise nodes", static_cast<int>(packed_.size() - group_.attentions.size()));
    std::string note = "packed by the mask '" + group_.mask->name + "'";
    if (zero_or_one) note += ", which must hold only 0 and 1";
    if (keeping.layout == Keeping::Layout::kPositions) {
      note += "; only padding at the ends of rows is cut, since a bias depends on positions";
    } else if (keeping.layout == Keeping::Layout::kDistances) {
      note += "; holes between a row's tokens stay, since attention goes by distance";
    }
    if (!reads_.empty()) note += "; the token that " + describe(*reads_.front().node) + " reads is kept";
    report.notes.push_back(note);
  }

 private:
  using AxesOfValues = std::pmr::unordered_map<const Value*, TokenAxes>;

  bool took_zero_or_one() const {
    return !is_right_padded_ &&
           std::ranges::any_of(group_.attentions, [](const auto& member) { return member.second.must_be_zero_or_one; });
  }

  Keeping choose_keeping() const {
    Keeping keeping{.reads = reads_};
    if (is_right_padded_ && reads_.empty()) return keeping;
    for (const auto& [node, padding] : group_.attentions) {
      const bool keeps_bias = padding.rest == PaddingMask::Rest::kOther;
      if (goes_by_distance(*node)) keeping.layout = std::max(keeping.layout, Keeping::Layout::kDistances);
      if (keeps_bias) keeping.layout = Keeping::Layout::kPositions;
      const bool serves_padding = keeps_bias || padding.rest_holds_for_padding;
      if (serves_padding && padding.is_never_seen) continue;
      const PaddingMask::Sight sight = serves_padding ? padding.sight : PaddingMask::Sight::kUnknown;
      keeping.sight = std::min(keeping.sight.value_or(sight), sight);
    }
    keeping.zero_or_one = took_zero_or_one() && keeping.keeps_padding();
    return keeping;
  }

  // Notes the axes of the node's outputs in `values`, if it acts on each token alone.
  bool follow_tokens(const Node& node, AxesOfValues& values) {
    for (const TokenAxes axes : tokens_.fitting_axes(*node.output())) {
      const std::optional<OperandAxes> operands = tokens_.operand_axes(node, axes);
      if (!agrees(node, operands, changed_) || !agrees(node, operands, values)) continue;
      for (const Value* output : node.outputs) values.emplace(output, axes);
      return true;
    }
    return false;
  }

  static bool agrees(const Node& node, const std::optional<OperandAxes>& axes, const AxesOfValues& values) {
    for (size_t i = 0; axes && i < axes->size(); ++i) {
      const auto known = values.find(node.operands[i]);
      if (known != values.end() && (*axes)[i] != known->second) return false;
    }
    return axes.has_value();
  }

  // These nodes would be right on unpacked rows too. Following them only saves the unpacking.
  void follow_masked(const Node& node) {
    if (node.op == Op::kAttention || follow_tokens(node, masked_)) return;
    poolings_.push_back(&node);
  }

  std::optional<TokenRead> as_token_read(const Node& node, const AxesOfValues& values) const {
    const auto known = values.find(node.operands[0]);
    if (known == values.end()) return std::nullopt;
    const TokenRead read{&node, tokens_, known->second};
    return read.holds() ? std::optional(read) : std::nullopt;
  }

  bool computes_indices(const Node& node) const {
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (table_of_ids(node, i) && changed_.contains(node.operands[i])) return true;
    }
    return false;
  }

  // As mean pooling does, by a product with the mask, and max pooling, by a choice.
  bool ignores_padding(const Node& node) const {
    if (node.op != Op::kMultiply && node.op != Op::kWhere && node.op != Op::kMatMul) return false;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (changed_.contains(node.operands[i]) && !is_masked(node, i)) return false;
    }
    return true;
  }

  bool is_masked(const Node& node, size_t i) const {
    const Value* gate = node.operands[node.op == Op::kWhere ? 0 : 1 - i];
    TokenAxes axes = changed_.at(node.operands[i]);
    const int rank = node.output()->rank(), added = rank - node.operands[i]->rank();
    if (changed_.contains(gate) || axes.is_merged()) return false;
    axes = {axes.batch + added, axes.length + added};
    if (node.op == Op::kMatMul) {
      // The sum must run over the tokens; the gate has them on its other axis.
      if (axes.batch >= rank - 2 || axes.length != rank - 1 - static_cast<int>(i)) return false;
      axes.length = rank - 2 + static_cast<int>(i);
    }
    return at_padding(gate, rank, axes).is(node.op == Op::kWhere && i == 2 ? 1 : 0);
  }

  // What a value holds where the mask is 0. It broadcasts to `rank` axes.
  Interval at_padding(const Value* value, int rank, TokenAxes axes) const {
    Elements elements;
    Index index;
    for (int axis = 0; axis < rank; ++axis) {
      index.push_back(elements.variable());
      if (!axes.has(axis) && rank == value->rank()) elements.declare(index.back(), value->size(axis));
    }
    const Dim sequence = elements.variable(), position = elements.variable();
    index[axes.batch] = sequence;
    index[axes.length] = axes.is_merged() ? sequence * tokens_.length + position : position;
    elements.declare(sequence, tokens_.batch);
    elements.declare(position, tokens_.length);
    elements.suppose({group_.mask, {sequence, position}}, true);
    return elements.bound(broadcast_from(value, index));
  }

  // The one number that a masked value holds at all padding.
  std::optional<double> fill_of(const Value* value) const {
    const auto known = masked_.find(value);
    if (known == masked_.end() || !is_float(value->dtype())) return std::nullopt;
    const Interval found = at_padding(value, value->rank(), known->second);
    return found.is_single() ? std::optional(found.least) : std::nullopt;
  }

  // The node's result from packed rows, or null if it is no pooling.
  Value* pooled(const Node& node, Packer& packer) const {
    const Value &x = *node.operands[0], &y = *node.output();
    if (y.dtype() == DType::kFloat64) return nullptr;
    if (node.op == Op::kMatMul) {
      const auto rows = changed_.find(node.operands[1]);
      const bool sums_rows = rows != changed_.end() && rows->second == TokenAxes{} && rows->first->rank() == 3;
      const bool has_one_sum = x.shape() == Shape{tokens_.batch, 1, tokens_.length};
      return sums_rows && has_one_sum && is_float(y.dtype()) ? packer.weighted_sum(node) : nullptr;
    }
    const std::optional<double> fill = fill_of(&x);
    if (!fill) return nullptr;
    if (const std::optional<TokenRead> read = as_token_read(node, masked_)) return packer.look_up(*read, fill);
    const TokenAxes axes = masked_.at(&x);
    Shape shape = x.shape();
    shape[axes.length] = 1;
    const bool adds = node.op == Op::kReduceSum || node.op == Op::kReduceMean;
    const bool is_pooling = (node.op == Op::kReduceMax || (adds && fill == 0)) && y.shape() == shape;
    return is_pooling && !axes.is_merged() ? packer.reduce(node, axes, *fill) : nullptr;
  }

  void connect_poolings(Packer& packer) {
    // Replacing comes last, for the proofs know the values as they were.
    std::vector<std::pair<Value*, Value*>> results;
    for (const TokenRead& read : reads_) results.emplace_back(read.node->output(), packer.look_up(read, std::nullopt));
    for (const TokenRead& read : real_reads_) {
      const bool is_at_start = reads_.empty() && read.node->op == Op::kGather;
      results.emplace_back(read.node->output(), packer.look_up(read, 0, is_at_start));
    }
    for (const Node* node : poolings_) {
      if (Value* result = pooled(*node, packer)) results.emplace_back(node->output(), result);
    }
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i) {
      Value* value = graph_.outputs()[i].value;
      if (fill_of(value) != 0) continue;
      graph_.set_output(i, packer.unpack(packer.twin(value, masked_.at(value)), *value, masked_.at(value)));
    }
    for (const auto& [from, to] : results) graph_.replace_uses(from, to);
  }

  // A float that is neither 0 nor 1 becomes 2, for the run to refuse if it must.
  Pattern integer_mask() const {
    const Pattern mask = existing(group_.mask);
    const DType dtype = group_.mask->dtype();
    if (!is_float(dtype)) return mask;
    const auto is_not = [&](double value) {
      return cast(op(Op::kNot, {op(Op::kEqual, {mask, number(dtype, value)})}), DType::kInt32);
    };
    return is_not(0) * (is_not(1) + number(DType::kInt32, 1));
  }

  void connect_readers(Packer& packer, bool keeps_some_padding) {
    std::map<Value*, Value*> unpacked;
    const auto padded = [&](Value* value) {
      Value*& result = unpacked[value];
      if (result) return result;
      Value* packed = packer.twin(value, changed_.at(value));
      if (keeps_some_padding) {
        Shape column(packed->rank(), 1);
        column[0] = packed->size(0);
        const Pattern real = reshape(cast(existing(packer.twin(group_.mask, {})), DType::kBool), column);
        packed = build(graph_, where(real, existing(packed), number(packed->dtype(), 0)), kPackingName);
      }
      return result = packer.unpack(packed, *value, changed_.at(value));
    };
    for (Node* node : masked_readers_) {
      for (int i = 0; i < std::ssize(node->operands); ++i) {
        if (changed_.contains(node->operands[i])) graph_.set_operand(node, i, padded(node->operands[i]));
      }
    }
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i) {
      Value* value = graph_.outputs()[i].value;
      if (changed_.contains(value)) graph_.set_output(i, padded(value));
    }
  }

  Graph& graph_;
  const Group& group_;
  bool zero_padding_, is_right_padded_;
  Tokens tokens_;
  std::pmr::monotonic_buffer_resource memory_;
  ValueSet later_;                  // All that depends on the attentions, and so cannot say which tokens they keep.
  AxesOfValues changed_{&memory_};  // The values whose padded rows will differ.
  AxesOfValues masked_{&memory_};   // Those that come token by token from readers that mask the padded rows.
  Nodes packed_;
  std::vector<Node*> masked_readers_;
  std::vector<const Node*> poolings_;  // What may be one: each reader of masked values that mixes tokens.
  // The tokens that the first read are kept. The second read a real token, or zeros for an empty sequence.
  std::vector<TokenRead> reads_, real_reads_;
};

}  // namespace

void remove_padding(Graph& graph, const PaddingOptions& options, PassReport& report, std::optional<Graph>* before) {
  // Each mask costs a search of the graph; models have one or two.
  constexpr int kMostMasks = 16;
  const bool zero_padding = options.zero_padding;
  sink_expands(graph);
  std::vector<std::string> unproved;
  std::vector<Group> groups = find_groups(graph, zero_padding, unproved);
  size_t refused = 0;
  for (int tried = 0; tried < kMostMasks && refused < groups.size(); ++tried) {
    Plan plan(graph, groups[refused], options);
    if (const std::optional<std::string> reason = plan.prove()) {
      report.notes.push_back("padding stays for the mask '" + groups[refused].mask->name + "': " + *reason);
      ++refused;
    } else {
      if (before != nullptr && !*before) *before = copy_of(graph);
      plan.apply(report);
      graph.tidy();
      unproved.clear();
      groups = find_groups(graph, zero_padding, unproved);
    }
  }
  // Packing keys splits weights, which the copy must share.
  if (before != nullptr && refused > 0) before->reset();
  for (size_t i = 0; i < std::min(refused, groups.size()); ++i) {
    report.count("attention without padded keys", pack_keys(graph, groups[i], !zero_padding, before));
  }
  report.notes.insert(report.notes.end(), unproved.begin(), unproved.end());
}

}  // namespace serrate::graph
