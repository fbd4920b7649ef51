// Packing changes the padded rows of each attention's result, and of all that follows. So first a plan proves that
// every reader of such a value acts on each token alone or cannot see those rows, and only then is the graph changed.
#include <algorithm>
#include <unordered_map>

#include "graph/analysis/elements.hpp"
#include "graph/passes/packer.hpp"
#include "graph/passes/passes.hpp"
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

class Plan {
 public:
  Plan(Graph& graph, const Group& group, bool zero_padding)
      : graph_(graph), group_(group), zero_padding_(zero_padding), tokens_{group.mask->size(0), group.mask->size(1)} {}

  // Returns why padding must stay, if it must.
  std::optional<std::string> prove() {
    std::optional<std::string> visible;  // How a caller could tell that padded rows were left out.
    for (Node* node : graph_.nodes()) {
      const bool is_member = group_.attentions.contains(node);
      const auto is_changed = [&](const Value* value) { return changed_.contains(value); };
      if (!is_member && std::none_of(node->operands.begin(), node->operands.end(), is_changed)) continue;
      if (reads_first_token(*node)) {
        first_token_readers_.push_back(node);
      } else if (ignores_padding(*node)) {
        masked_readers_.push_back(node);
      } else if ((node->op == Op::kAttention && !is_member) || !take_token_wise(node)) {
        return describe(*node) + " would read padded rows";
      } else if (!visible && computes_indices(*node)) {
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
    const auto any_attention = [&](auto test) {
      return std::any_of(group_.attentions.begin(), group_.attentions.end(), test);
    };
    // A bias goes by padded positions, which stay the same if only the padding after the last real token is cut.
    const bool cuts_ends = !first_token_readers_.empty() || any_attention([](const auto& member) {
      return member.second.rest == PaddingMask::Rest::kOther;
    });
    const bool took_zero_or_one = any_attention([](const auto& member) { return member.second.must_be_zero_or_one; });
    const bool zero_or_one = took_zero_or_one && !cuts_ends;
    // If the first token is read though it is padding, its whole row is kept, for it may attend to all of it.
    const Pattern covered =
        covered_rows(group_.mask, first_token_readers_.empty() ? Needs::kNothing : Needs::kFirstToken,
                     took_zero_or_one && !zero_padding_);
    Packer packer(graph_,
                  build(graph_, cuts_ends ? up_to_last_token(group_.mask, covered) : integer_mask(), kPackingName),
                  {.must_be_zero_or_one = zero_or_one, .checks_ids = !zero_padding_});
    for (const Node* node : packed_) {
      Node* twin = packer.add_twin(*node, changed_.at(node->output()));
      if (first_token_readers_.empty()) twin->attributes.erase("averages_keyless");  // A real token sees itself.
      if (node->op != Op::kAttention || cuts_ends) continue;
      graph_.set_operand(twin, operand::kAttentionBias, nullptr);
      twin->attributes["causal"] = int64_t{group_.attentions.at(node).rest == PaddingMask::Rest::kCausal};
    }
    connect_readers(packer, cuts_ends);

    report.count("attention", static_cast<int>(group_.attentions.size()));
    report.count("token-wise nodes", static_cast<int>(packed_.size() - group_.attentions.size()));
    std::string note = "packed by the mask '" + group_.mask->name + "'";
    if (zero_or_one) note += ", which must hold only 0 and 1";
    if (cuts_ends) note += "; only padding at the ends of rows is cut, since ";
    if (cuts_ends)
      note += first_token_readers_.empty() ? "a bias depends on positions"
                                           : describe(*first_token_readers_.front()) + " reads the first token";
    report.notes.push_back(note);
  }

 private:
  bool take_token_wise(Node* node) {
    for (const TokenAxes axes : tokens_.fitting_axes(*node->output())) {
      if (!agrees(*node, tokens_.operand_axes(*node, axes))) continue;
      for (const Value* output : node->outputs) changed_.emplace(output, axes);
      packed_.push_back(node);
      return true;
    }
    return false;
  }

  bool agrees(const Node& node, const std::optional<OperandAxes>& axes) const {
    for (size_t i = 0; axes && i < axes->size(); ++i) {
      const auto known = changed_.find(node.operands[i]);
      if (known != changed_.end() && (*axes)[i] != known->second) return false;
    }
    return axes.has_value();
  }

  bool computes_indices(const Node& node) const {
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (table_of_ids(node, i) && changed_.contains(node.operands[i])) return true;
    }
    return false;
  }

  // As a classifier's pooling does.
  bool reads_first_token(const Node& node) const {
    const auto known = node.operands.empty() ? changed_.end() : changed_.find(node.operands[0]);
    if (known == changed_.end() || known->second != TokenAxes{}) return false;
    if (node.op == Op::kGather) {
      const std::optional<Constant>& index = node.operands[1]->constant;
      return node.integer("axis") == 1 && index && index->elements() == 1 && index->integer(0) == 0;
    }
    Shape shape = node.operands[0]->shape();
    if (node.op != Op::kSlice) return false;
    shape[1] = node.output()->size(1);
    return (shape[1] == 1 || shape[1] == min(tokens_.length, 1)) && node.output()->shape() == shape &&
           node.dims("starts") == Shape(shape.size(), 0) && node.dims("steps") == Shape(shape.size(), 1);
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
    Elements elements;
    Index index;
    for (int axis = 0; axis < rank; ++axis) index.push_back(elements.variable());
    elements.declare(index[axes.batch], tokens_.batch);
    elements.declare(index[axes.length], tokens_.length);
    elements.suppose({group_.mask, {index[axes.batch], index[axes.length]}}, true);
    return elements.bound(broadcast_from(gate, index)).is(node.op == Op::kWhere && i == 2 ? 1 : 0);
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
    for (const Node* node : first_token_readers_) {
      const Dim count = tokens_.batch * (node->op == Op::kSlice ? node->output()->size(1) : 1);
      Value* rows = packer.first_tokens(packer.twin(node->operands[0], {}), count);
      graph_.replace_uses(node->output(), build(graph_, reshape(existing(rows), node->output()->shape()), node->name));
    }
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i) {
      Value* value = graph_.outputs()[i].value;
      if (changed_.contains(value)) graph_.set_output(i, padded(value));
    }
  }

  Graph& graph_;
  const Group& group_;
  bool zero_padding_;
  Tokens tokens_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<const Value*, TokenAxes> changed_{&memory_};  // The values whose padded rows will differ.
  Nodes packed_;
  std::vector<Node*> masked_readers_, first_token_readers_;
};

}  // namespace

void remove_padding(Graph& graph, bool zero_padding, PassReport& report, std::optional<Graph>* before_keys) {
  // Each mask costs a search of the graph; models have one or two.
  constexpr int kMostMasks = 16;
  std::vector<std::string> unproved;
  std::vector<Group> groups = find_groups(graph, zero_padding, unproved);
  size_t refused = 0;
  for (int tried = 0; tried < kMostMasks && refused < groups.size(); ++tried) {
    Plan plan(graph, groups[refused], zero_padding);
    if (const std::optional<std::string> reason = plan.prove()) {
      report.notes.push_back("padding stays for the mask '" + groups[refused].mask->name + "': " + *reason);
      ++refused;
    } else {
      plan.apply(report);
      graph.tidy();
      unproved.clear();
      groups = find_groups(graph, zero_padding, unproved);
    }
  }
  for (size_t i = 0; i < std::min(refused, groups.size()); ++i) {
    report.count("attention without padded keys", pack_keys(graph, groups[i], !zero_padding, before_keys));
  }
  report.notes.insert(report.notes.end(), unproved.begin(), unproved.end());
}

}  // namespace serrate::graph
