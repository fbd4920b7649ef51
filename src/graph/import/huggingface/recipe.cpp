// Values are float32, whatever the weights are stored as. The passes join each sum to its norm, and each activation to
// its product.
#include "graph/import/huggingface/recipe.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "graph/ir/builder.hpp"
#include "graph/ir/infer.hpp"
#include "serrate/jagged.h"

namespace serrate::graph::huggingface {
namespace {

using Name = std::string_view;

// MPNet's buckets: eight exact distances on each side, and then eight that grow by the square root of two.
constexpr int64_t kBuckets = 32, kFarthestBucketed = 96;

int64_t bucket_of(int64_t distance) {
  const auto apart = static_cast<uint64_t>(std::abs(distance));
  const uint64_t bucket = apart < 8 ? apart : std::min<uint64_t>(7 + std::bit_width(apart * apart / 64), 15);
  return static_cast<int64_t>(bucket) + (distance > 0 ? kBuckets / 2 : 0);
}

// Powers of one ratio, for a power of two of the heads. The others take those of twice as many that lie between.
std::vector<float> alibi_slopes(int64_t heads) {
  const auto whole = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(heads)));
  std::vector<float> slopes;
  for (int64_t head = 0; head < heads; ++head) {
    const double step = head < whole ? static_cast<double>(head + 1) : static_cast<double>(head - whole) + 0.5;
    slopes.push_back(static_cast<float>(std::exp2(-8 * step / static_cast<double>(whole))));
  }
  return slopes;
}

class Recipe : Builder {
 public:
  Recipe(const Architecture& architecture, const Task& task, const Safetensors& weights, Graph& graph)
      : Builder(graph, "model", "the model"), a_(architecture), m_(a_.modules), task_(task), weights_(weights) {
    if (weights.contains(fmt::format("{}{}.weight", m_.prefix, m_.words))) prefix_ = m_.prefix;
  }

  void take_padded_inputs() {
    tokens_ = {graph_.add_symbol({"batch", Symbol::Source::kInputSize, 0, 0}),
               graph_.add_symbol({"length", Symbol::Source::kInputSize, 0, 1})};
    const auto input = [&](const char* name) { return graph_.add_input(name, {DType::kInt64, tokens_}); };
    ids_ = input("input_ids");
    is_real_ = cast(input("attention_mask"), DType::kBool);
    if (has_types()) types_ = input("token_type_ids");
    positions_ = reshape(range(tokens_[1]), {1, tokens_[1]});
    if (!a_.uncounted_id) return;
    Value* counts = is_not(*a_.uncounted_id);
    Value* numbers = add(Op::kMultiply, {add(Op::kCumulativeSum, {counts}, {{"axis", int64_t{1}}}), counts});
    positions_ = add(Op::kAdd, {numbers, scalar(DType::kInt64, *a_.uncounted_id)});
  }

  void take_packed_inputs() {
    tokens_ = {graph_.add_symbol({"tokens", Symbol::Source::kInputSize, 0, 0})};
    const Dim batch = graph_.add_symbol({"batch", Symbol::Source::kInputSize, 1, 0});
    const auto input = [&](const char* name, const Dim& size) {
      return graph_.add_input(name, {DType::kInt32, {size}});
    };
    ids_ = input("input_ids", tokens_[0]);
    first_tokens_ = input("first_tokens", batch);
    last_tokens_ = input("last_tokens", batch);
    offsets_ = input("offsets", batch + 1);
    positions_ = input("position_ids", tokens_[0]);
    if (has_types()) types_ = input("token_type_ids", tokens_[0]);
  }

  void build() {
    Value* x = embed();
    for (int64_t index = 0; index < a_.layers; ++index) x = layer(x, index);
    scope_.clear();
    x = norm(x, m_.final_norm);
    const bool has_head = task_.labelled != Task::Labelled::kNothing;
    if (!has_head || offsets_ != nullptr) graph_.add_output("last_hidden_state", x);
    if (has_head) graph_.add_output("logits", classify(x));
    graph_.tidy();
  }

 private:
  bool has_types() const { return !m_.types.empty() && a_.types > 1; }
  Value* is_not(int32_t id) {
    return cast(add(Op::kNot, {add(Op::kEqual, {ids_, scalar(DType::kInt64, id)})}), DType::kInt64);
  }
  Value* rows_of(Value* table, Value* rows) { return add(Op::kGather, {table, rows}, {{"axis", int64_t{0}}}); }
  Value* widened(Value* x) { return cast(x, DType::kFloat32); }

  Value* floats(const std::vector<float>& values) {
    Constant result(DType::kFloat32, {std::ssize(values)});
    std::ranges::copy(values, static_cast<float*>(result.mutable_data()));
    return constant(std::move(result));
  }

  // A head's modules have no prefix. The first BERTs called a norm's parameters gamma and beta.
  std::string name_of_weight(Name module, Name kind) {
    const std::string bare = fmt::format("{}{}.", scope_, module), usual = prefix_ + bare;
    rename(fmt::format("{}{}", scope_, module));
    for (const std::string& name : {bare + std::string(kind), usual + (kind == "weight" ? "gamma" : "beta")}) {
      if (!weights_.contains(usual + std::string(kind)) && weights_.contains(name)) return name;
    }
    return usual + std::string(kind);
  }

  Value* read(const std::vector<Safetensors::Part>& parts) {
    return graph_.add_constant(weights_.read(parts), parts[0].name);
  }
  Value* weight(Name module, Name kind, Integers shape) {
    return read({{name_of_weight(module, kind), std::move(shape)}});
  }
  Value* table(Name module, int64_t rows) { return weight(module, "weight", {rows, a_.width}); }

  struct Projection {
    Name module;
    int64_t columns;
  };

  // One product, whose result has the projections side by side.
  Value* linear(Value* x, std::initializer_list<Projection> projections, bool has_bias, Op op = Op::kLinear,
                int32_t activation = SERRATE_ACTIVATION_NONE) {
    std::vector<Safetensors::Part> matrices, biases;
    for (const Projection& p : projections) {
      matrices.push_back({name_of_weight(p.module, "weight"), {p.columns, x->size(-1).constant()}});
      biases.push_back({name_of_weight(p.module, "bias"), {p.columns}});
    }
    return add(op, {x, read(matrices), has_bias ? widened(read(biases)) : nullptr},
               {{"activation", int64_t{activation}}});
  }

  Value* activate(Value* x, int32_t activation) {
    return activation == Head::kTanh ? add(Op::kTanh, {x})
                                     : add(Op::kActivation, {x}, {{"activation", int64_t{activation}}});
  }

  Value* norm(Value* x, Name module) {
    if (module.empty()) return x;
    const Integers shape{x->size(-1).constant()};
    Value* scale = widened(weight(module, "weight", shape));
    if (a_.adds_one_to_scales) scale = add(Op::kAdd, {scale, scalar(DType::kFloat32, 1)});
    Value* bias = a_.has_norm_bias ? widened(weight(module, "bias", shape)) : nullptr;
    return add(Op::kNorm, {x, scale, bias}, {{"kind", int64_t{a_.norm}}, {"epsilon", a_.epsilon}});
  }

  Value* embed() {
    Value* words = table(m_.words, a_.vocabulary);
    // Tables that are summed are widened whole, so that their look-ups join the norm.
    const bool is_summed = !m_.positions.empty() || !m_.types.empty();
    Value* x = widened(rows_of(is_summed ? widened(words) : words, ids_));
    if (a_.embedding_scale != 1) x = add(Op::kMultiply, {x, scalar(DType::kFloat32, a_.embedding_scale)});
    Value* types = m_.types.empty() ? nullptr : widened(table(m_.types, a_.types));
    if (has_types()) x = add(Op::kAdd, {x, rows_of(std::exchange(types, nullptr), types_)});
    if (!m_.positions.empty()) {
      Value* positions = widened(table(m_.positions, a_.positions));
      if (types != nullptr) positions = add(Op::kAdd, {positions, std::exchange(types, nullptr)});
      x = add(Op::kAdd, {x, rows_of(positions, positions_)});
    }
    if (types != nullptr) x = add(Op::kAdd, {x, types});
    if (a_.has_alibi) slopes_ = floats(alibi_slopes(std::min(a_.heads, a_.width)));
    if (!m_.relative_bias.empty()) {
      Constant buckets(DType::kInt32, {2 * kFarthestBucketed + 1});
      for (int64_t i = 0; i < buckets.elements(); ++i) buckets.set_integer(i, bucket_of(i - kFarthestBucketed));
      Value* by_bucket = widened(weight(m_.relative_bias, "weight", {kBuckets, a_.heads}));
      relative_bias_ = transpose(rows_of(by_bucket, constant(std::move(buckets))), {1, 0});
    }
    return norm(x, m_.embedding_norm);
  }

  Value* layer(Value* x, int64_t index) {
    scope_ = fmt::format("{}.{}.", m_.layers, index);
    const auto block = [&](Name block_norm, Name out_norm, const auto& branch) {
      Value* sum = add(Op::kAdd, {norm(branch(a_.norms_first ? norm(x, block_norm) : x), out_norm), x});
      x = a_.norms_first ? sum : norm(sum, block_norm);
    };
    block(index == 0 && a_.skips_first_norm ? Name() : m_.attention_norm, m_.attention_out_norm,
          [&](Value* in) { return attend(in, !a_.has_window.empty() && a_.has_window[index]); });
    block(m_.feed_forward_norm, m_.feed_forward_out_norm, [&](Value* in) { return feed_forward(in); });
    return x;
  }

  // The cosines and sines, which are null if nothing is rotated.
  std::pair<Value*, Value*> angles_for(bool has_window) {
    const std::vector<float>& frequencies = has_window ? a_.window_frequencies : a_.frequencies;
    auto& [cos, sin] = rotations_[frequencies];
    if (cos == nullptr && !frequencies.empty()) {
      Value* column = reshape(widened(positions_), joined(positions_->shape(), Shape{1}));
      Value* angles = add(Op::kMultiply, {column, floats(frequencies)});
      cos = add(Op::kCos, {angles});
      sin = add(Op::kSin, {angles});
    }
    return {cos, sin};
  }

  Value* attend(Value* x, bool has_window) {
    const int64_t heads = a_.heads, kv_heads = a_.kv_heads, size = a_.head_size, all = heads + 2 * kv_heads;
    const auto angles = angles_for(has_window);  // Ahead of the product, so that its epilogue can rotate.
    const auto rotate = [&](Value* part) {
      return angles.first == nullptr ? part : add(Op::kRotary, {part, angles.first, angles.second});
    };
    Value* qkv = m_.query.empty()
                     ? linear(x, {{m_.query_key_value, all * size}}, a_.has_qkv_bias)
                     : linear(x, {{m_.query, heads * size}, {m_.key, kv_heads * size}, {m_.value, kv_heads * size}},
                              a_.has_qkv_bias);
    qkv = reshape(qkv, joined(tokens_, Shape{all, size}));
    const int64_t step = a_.interleaves_heads ? 3 : 1, first_key = a_.interleaves_heads ? 1 : heads;
    Value* v = slice(qkv, -2, a_.interleaves_heads ? 2 : heads + kv_heads, kv_heads, step);
    // Queries and keys are rotated in one call, unless a norm comes between.
    const bool rotates_both = !a_.frequencies.empty() && m_.query_norm.empty();
    if (rotates_both) qkv = rotate(slice(qkv, -2, 0, heads + kv_heads));
    Value *q = slice(qkv, -2, 0, heads, step), *k = slice(qkv, -2, first_key, kv_heads, step);
    if (!rotates_both) {
      q = rotate(norm(q, m_.query_norm));
      k = rotate(norm(k, m_.key_norm));
    }
    Value* keys = is_real_ == nullptr ? nullptr : reshape(is_real_, {tokens_[0], 1, 1, tokens_[1]});
    const int64_t span = has_window ? a_.span : 0;
    Value* mixed = add(Op::kAttention, {q, k, v, keys, relative_bias_, nullptr, offsets_, slopes_},
                       {{"scale", a_.score_scale != 0 ? a_.score_scale : 1 / std::sqrt(size)},
                        {"causal", int64_t{a_.is_causal}},
                        {"left_span", span},
                        {"right_span", a_.is_causal ? 0 : span}});
    return linear(reshape(mixed, joined(tokens_, Shape{heads * size})), {{m_.attention_out, a_.width}},
                  a_.has_out_bias);
  }

  Value* feed_forward(Value* x) {
    const int64_t inner = a_.inner_width;
    const bool has_bias = a_.has_feed_forward_bias;
    const auto gated = [&](std::initializer_list<Projection> halves) {
      return linear(x, halves, has_bias, Op::kGatedLinear, a_.activation);
    };
    Value* hidden = !m_.gate_and_up.empty() ? gated({{m_.gate_and_up, 2 * inner}})
                    : !m_.gate.empty()      ? gated({{m_.gate, inner}, {m_.up, inner}})
                                            : activate(linear(x, {{m_.up, inner}}, has_bias), a_.activation);
    return linear(hidden, {{m_.down, a_.width}}, has_bias);
  }

  Value* pool_packed(Value* x) {
    if (a_.head.pooling == Head::Pooling::kMean) {
      return add(Op::kPool, {x, offsets_}, {{"reduction", int64_t{SERRATE_REDUCE_MEAN}}});
    }
    return rows_of(x, a_.head.pooling == Head::Pooling::kFirst ? first_tokens_ : last_tokens_);
  }

  Value* pool_padded(Value* x) {
    const Dim &batch = tokens_[0], &length = tokens_[1];
    if (a_.head.pooling == Head::Pooling::kFirst) {
      return add(Op::kGather, {x, scalar(DType::kInt64, 0)}, {{"axis", int64_t{1}}});
    }
    const auto over_tokens = [&](Op reduction, Value* each) {
      return reshape(add(reduction, {each}, {{"shape", Shape{batch, 1, each->size(2)}}}), {batch, each->size(2)});
    };
    const auto column = [&](Value* each) { return reshape(each, {batch, length, 1}); };
    if (a_.head.pooling == Head::Pooling::kMean) {
      Value* real = column(widened(is_real_));
      return add(Op::kDivide,
                 {over_tokens(Op::kReduceSum, add(Op::kMultiply, {x, real})), over_tokens(Op::kReduceSum, real)});
    }
    Value* counts = task_.padding_id ? is_not(*task_.padding_id) : cast(is_real_, DType::kInt64);
    Value* last = over_tokens(Op::kReduceMax, column(add(Op::kMultiply, {range(length), counts})));
    return add(Op::kGatherNd, {x, add(Op::kConcat, {reshape(range(batch), {batch, 1}), last}, {{"axis", int64_t{1}}})});
  }

  Value* classify(Value* x) {
    const Head& head = a_.head;
    const bool pools = task_.labelled == Task::Labelled::kSequences;
    if (pools) x = offsets_ != nullptr ? pool_packed(x) : pool_padded(x);
    // A layer that has no norm belongs to the pooling.
    if (!head.dense.empty() && (pools || !head.norm.empty())) {
      x = norm(activate(linear(x, {{head.dense, a_.width}}, head.has_dense_bias), head.activation), head.norm);
    }
    return linear(x, {{pools ? head.out : head.token_out, task_.labels}}, head.has_out_bias || !pools);
  }

  const Architecture& a_;
  const Modules& m_;
  const Task& task_;
  const Safetensors& weights_;
  std::string prefix_, scope_;
  Shape tokens_;  // The leading axes of a value that has a row for each token.
  Value *ids_ = nullptr, *positions_ = nullptr, *types_ = nullptr, *relative_bias_ = nullptr, *slopes_ = nullptr;
  Value* is_real_ = nullptr;                                                     // If padded.
  Value *offsets_ = nullptr, *first_tokens_ = nullptr, *last_tokens_ = nullptr;  // If packed.
  std::map<std::vector<float>, std::pair<Value*, Value*>> rotations_;            // cos and sin, by the frequencies.
};

Graph follow_recipe(const Architecture& architecture, const Task& task, const Safetensors& weights,
                    void (Recipe::*take_inputs)()) {
  Graph graph;
  Recipe recipe(architecture, task, weights, graph);
  (recipe.*take_inputs)();
  recipe.build();
  weights.require_unchanged();
  return graph;
}

}  // namespace

Graph padded_graph(const Architecture& architecture, const Task& task, const Safetensors& weights) {
  return follow_recipe(architecture, task, weights, &Recipe::take_padded_inputs);
}

Graph packed_graph(const Architecture& architecture, const Task& task, const Safetensors& weights) {
  return follow_recipe(architecture, task, weights, &Recipe::take_packed_inputs);
}

}  // namespace serrate::graph::huggingface
