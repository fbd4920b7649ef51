// ONNX Runtime's attentions and its rotary embedding, for whole sequences: a past must be empty.
#include <algorithm>
#include <cmath>

#include "graph/import/onnx/microsoft.hpp"
#include "graph/operators/attention.hpp"
#include "serrate/attention.h"

namespace serrate::graph::onnx {
namespace {

// The inputs from `first` on have these names.
void refuse_inputs(const Call& call, size_t first, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    require_supported(call.optional(first++) == nullptr, "the input {} is not supported", name);
  }
}

void refuse_unless(Call& call, const char* attribute, int64_t usual) {
  const int64_t value = call.integer(attribute, usual);
  require_supported(value == usual, "{} is {}, and only {} is supported", attribute, value, usual);
}

void require_empty_past(Call& call, size_t index, int rank) {
  const Value* past = call.optional(index);
  if (past == nullptr) return;
  require(past->rank() == rank, "the past is {}; its rank must be {}", past->type.text(), rank);
  require_supported(past->size(-2).least() <= 0, "the past is {}, and only an empty one is supported",
                    past->type.text());
  call.assume_equal(past->size(-2), 0);
}

// Between [batch, heads, length, size] and [batch, length, heads, size].
Value* swap_heads(Call& call, Value* x) { return call.transpose(x, {0, 2, 1, 3}); }

int64_t width_of(const Value* x) {
  require_supported(x->rank() == 3, "{} is not supported, but only [batch, length, width]", x->type.text());
  require_supported(x->size(2).is_constant(), "the width of {} must be fixed", x->type.text());
  return x->size(2).constant();
}

int64_t count_of_heads(Call& call, const char* attribute) {
  const int64_t heads = call.integer(attribute);
  require(heads > 0 && heads <= INT32_MAX, "{} is {}; it must be a count", attribute, heads);
  return heads;
}

// [batch, length, width] as [batch, length, heads, size].
Value* split_heads(Call& call, Value* x, int64_t heads) {
  require(width_of(x) % heads == 0, "{} cannot be split into {} heads", x->type.text(), heads);
  return call.reshape(x, {x->size(0), x->size(1), heads, width_of(x) / heads});
}

Value* join_heads(Call& call, Value* x) { return call.reshape(x, {x->size(0), x->size(1), x->size(2) * x->size(3)}); }

// x is [batch, length, heads, size], and the positions [batch or 1, length].
Value* rotate(Call& call, Value* x, Value* positions, Value* cos, Value* sin, bool interleaved) {
  require(cos->rank() == 2 && sin->rank() == 2, "cos_cache and sin_cache must be [positions, pairs]");
  call.match(x, 1, positions, 1);
  if (positions->size(0) != 1) call.match(x, 0, positions, 0);
  call.check(1 - is_less(x->size(3), cos->size(1) * 2), "the rotated size must be within the head");
  const auto rows = [&](Value* table) { return call.add(Op::kGather, {table, positions}, {{"axis", 0}}); };
  return call.add(Op::kRotary, {x, rows(cos), rows(sin)}, {{"interleaved", int64_t{interleaved}}});
}

// [1, length], from the one element of `first` on.
Value* count_from(Call& call, Value* first, const Dim& length) {
  Value* positions = call.reshape(call.range(length), {1, length});
  return first == nullptr ? positions
                          : call.add(Op::kAdd, {positions, call.cast(call.reshape(first, {}), DType::kInt64)});
}

Values rotary_embedding(Call& call) {
  refuse_unless(call, "is_packed_batching", 0);
  require_supported(call.number("scale", 1) == 1, "a scale other than 1 is not supported");
  Value *given = call.input(0), *positions = call.input(1), *cos = call.input(2), *sin = call.input(3);
  require(cos->rank() == 2 && sin->rank() == 2 && positions->rank() <= 2,
          "cos_cache and sin_cache must be [positions, pairs], and position_ids [batch, length] or one number");
  const int64_t rotated = call.integer("rotary_embedding_dim", 0), heads = call.integer("num_heads", 0);
  require(rotated >= 0 && rotated % 2 == 0, "rotary_embedding_dim is {}; it must be an even size", rotated);
  Value* x = nullptr;
  if (given->rank() == 4) {
    x = swap_heads(call, given);
  } else if (heads > 0) {
    x = split_heads(call, given, heads);
  } else {
    require(rotated == 0, "rotary_embedding_dim needs num_heads");
    require_supported(cos->size(1).is_constant() && cos->size(1) != 0, "the width of cos_cache must be fixed");
    x = split_heads(call, given, std::max<int64_t>(width_of(given) / (2 * cos->size(1).constant()), 1));
  }
  // A table may be as wide as for the whole head.
  const Dim pairs = rotated == 0 ? x->size(3) / 2 : rotated / 2;
  for (Value** table : {&cos, &sin}) {
    call.check(1 - is_less((*table)->size(1), pairs), "cos_cache and sin_cache must have a column for each pair");
    *table = call.slice(*table, 1, 0, pairs);
  }
  if (positions->rank() < 2) positions = count_from(call, positions, x->size(1));
  Value* y = rotate(call, x, positions, cos, sin, call.integer("interleaved", 0) != 0);
  return {given->rank() == 4 ? swap_heads(call, y) : join_heads(call, y)};
}

// What all the attentions come to.
class Heads {
 public:
  Heads(Call& call, Value* queries, Value* keys, Value* values) : q(queries), k(keys), v(values), call_(call) {
    require(is_float(q->dtype()), "the queries are {}, not floats", q->type.text());
    for (const int axis : {0, 3}) call.match(q, axis, k, axis);
    for (const int axis : {0, 1, 2}) call.match(k, axis, v, axis);
    require_supported(q->size(3).least() > 0 && std::max(q->size(3).most(), v->size(3).most()) <= kMaxFusedHeadSize,
                      "the size of a head must be fixed, and from 1 to {}", kMaxFusedHeadSize);
  }

  // [batch, keys]: whether a key's place and its sequence's entry of `bounds` compare so.
  Value* compare_places(Op comparison, Value* bounds) {
    Value* column = call_.cast(call_.reshape(bounds, {q->size(0), 1}), DType::kInt64);
    return call_.add(comparison, {call_.range(k->size(1)), column});
  }

  // Lowers the scores where `shown`, [batch, keys] or [batch, queries, keys], is false.
  void hide(Value* shown, double hidden) {
    const Shape shape{shown->size(0), 1, shown->rank() == 3 ? shown->size(1) : 1, shown->size(-1)};
    add_term(call_.add(Op::kWhere, {call_.reshape(shown, shape), call_.scalar(DType::kFloat32, 0),
                                    call_.scalar(DType::kFloat32, hidden)}));
  }

  // A mask of the tokens, or each sequence's end, or the ends and then the starts.
  void apply_mask(Value* mask) {
    const double hidden = call_.number("mask_filter_value", -10000);
    if (mask == nullptr) return;
    require(mask->dtype() == DType::kInt32, "the mask is {}, not int32", mask->type.text());
    require_supported(mask->rank() >= 1 && mask->rank() <= 3, "a mask of rank {} is not supported", mask->rank());
    if (mask->rank() > 1) {
      if (mask->size(0) != 1) call_.match(q, 0, mask, 0);
      if (mask->size(-1) != 1) call_.match(k, 1, mask, -1);
      return hide(call_.add(Op::kLess, {call_.scalar(DType::kInt32, 0), mask}), hidden);
    }
    const Dim batch = q->size(0);
    require_supported(mask->size(0) != batch * 3 + 2, "a mask of 3 * batch + 2 offsets is not supported");
    if (mask->size(0) != batch * 2) {
      call_.match(q, 0, mask, 0);
      return hide(compare_places(Op::kLess, mask), hidden);
    }
    Value* before_start = compare_places(Op::kLess, call_.slice(mask, 0, batch, batch));
    Value* before_end = compare_places(Op::kLess, call_.slice(mask, 0, 0, batch));
    hide(call_.add(Op::kAnd, {before_end, call_.add(Op::kNot, {before_start})}), hidden);
  }

  void add_term(Value* term) {
    if (term == nullptr) return;
    require(term->rank() == 4 && is_float(term->dtype()), "attention_bias is {}; it must be floats of rank 4",
            term->type.text());
    const std::pair<Value**, int> owners[] = {{&q, 0}, {&q, 2}, {&q, 1}, {&k, 1}};
    for (int axis = 0; axis < 4; ++axis) {
      const auto [owner, own_axis] = owners[axis];
      if (term->size(axis) != 1) call_.match(*owner, own_axis, term, axis);
    }
    const auto wide = [&](Value* x) { return call_.cast(x, DType::kFloat32); };
    bias_ = bias_ == nullptr ? term : call_.add(Op::kAdd, {wide(term), wide(bias_)});
  }

  // The output, and the present keys and values.
  Values attend(bool causal, Attributes attributes = {}) {
    const double scale = call_.number("scale", 0);
    attributes["scale"] = scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(q->size(3).constant()));
    attributes["causal"] = int64_t{causal};
    attributes["align"] = int64_t{SERRATE_ALIGN_TOP_LEFT};
    Value* y = call_.add(Op::kAttention, {q, k, v, bias_}, std::move(attributes));
    return {join_heads(call_, y), swap_heads(call_, k), swap_heads(call_, v)};
  }

  Value *q, *k, *v;  // [batch, length, heads, size]

 private:
  Call& call_;
  Value* bias_ = nullptr;
};

// `all` has the queries, keys and values side by side.
Values attend_projected(Call& call, Value* all, Value* mask, size_t past, Value* term) {
  refuse_unless(call, "do_rotary", 0);
  refuse_unless(call, "past_present_share_buffer", 0);
  call.ignore("rotary_embedding_dim");
  require_empty_past(call, past, 5);
  const int64_t heads = count_of_heads(call, "num_heads"), width = width_of(all);
  const auto widths = call.attribute("qkv_hidden_sizes", Integers(3, width / 3));
  const auto fits = [&](int64_t each) { return each > 0 && each <= width; };
  require(widths.size() == 3 && std::ranges::all_of(widths, fits) && widths[0] + widths[1] + widths[2] == width,
          "the weights' {} columns must be those of the queries, keys and values", width);
  const auto part = [&](int64_t first, int64_t count) {
    return split_heads(call, call.slice(all, 2, first, count), heads);
  };
  Heads parts{call, part(0, widths[0]), part(widths[0], widths[1]), part(widths[0] + widths[1], widths[2])};
  parts.apply_mask(mask);
  parts.add_term(term);
  const Values results = parts.attend(call.integer("unidirectional", 0) != 0);
  if (!call.wants(1)) return {results[0]};
  const auto stacked = [&](Value* x) { return call.reshape(x, {1, x->size(0), x->size(1), x->size(2), x->size(3)}); };
  return {results[0], call.add(Op::kConcat, {stacked(results[1]), stacked(results[2])}, {{"axis", 0}})};
}

Values attention(Call& call) {
  refuse_inputs(call, 6, {"past_sequence_length"});
  Value* all = add_bias(call, multiply(call, call.input(0), call.input(1)), call.optional(2));
  return attend_projected(call, all, call.optional(3), 4, call.optional(5));
}

Values quantized_attention(Call& call) {
  Value* product = multiply_quantized(call, {call.input(0), call.input(3), call.optional(6)},
                                      {call.input(1), call.input(4), call.optional(7)});
  return attend_projected(call, add_bias(call, product, call.input(2)), call.optional(5), 8, nullptr);
}

Values multi_head_attention(Call& call) {
  refuse_inputs(call, 8, {"past_sequence_length", "cache_indirection"});
  require_supported(!call.wants(3), "the output qk is not supported");
  require_supported(call.optional(1) != nullptr && call.optional(2) != nullptr,
                    "queries, keys and values that are packed in one input are not supported");
  for (const size_t past : {6, 7}) require_empty_past(call, past, 4);
  const int64_t heads = count_of_heads(call, "num_heads"), width = width_of(call.input(0));
  Value* bias = call.optional(3);
  require(bias == nullptr || (bias->rank() == 1 && bias->size(0).least() > 2 * width),
          "the bias must be a vector for the queries, keys and values");
  const auto part = [&](int64_t index) {
    Value* x = call.input(index);
    // Keys and values that are split already have their bias too.
    if (index > 0 && x->rank() == 4) return swap_heads(call, x);
    if (bias != nullptr)
      x = add_bias(call, x, call.slice(bias, 0, index * width, index < 2 ? width : bias->size(0) - 2 * width));
    return split_heads(call, x, heads);
  };
  Heads parts{call, part(0), part(1), part(2)};
  parts.apply_mask(call.optional(4));
  parts.add_term(call.optional(5));
  return parts.attend(call.integer("unidirectional", 0) != 0);
}

Heads grouped_heads(Call& call) {
  const int64_t heads = count_of_heads(call, "num_heads"), kv_heads = count_of_heads(call, "kv_num_heads");
  if (call.optional(1) != nullptr) {
    return {call, split_heads(call, call.input(0), heads), split_heads(call, call.input(1), kv_heads),
            split_heads(call, call.input(2), kv_heads)};
  }
  require(call.optional(2) == nullptr, "key and value go together");
  Value* all = split_heads(call, call.input(0), heads + 2 * kv_heads);
  return {call, call.slice(all, 2, 0, heads), call.slice(all, 2, heads, kv_heads),
          call.slice(all, 2, heads + kv_heads, kv_heads)};
}

Values group_query_attention(Call& call) {
  refuse_inputs(call, 11, {"head_sink", "k_scale", "v_scale", "q_norm_weight", "k_norm_weight"});
  call.ignore("qk_norm_epsilon");
  require_supported(!call.wants(3), "the output output_qk is not supported");
  for (const char* name : {"qk_output", "kv_cache_bit_width", "sliding_window_cache"}) refuse_unless(call, name, 0);
  for (const char* name : {"k_quant_type", "v_quant_type"}) {
    require_supported(call.attribute<std::string>(name, "NONE") == "NONE", "{} is not supported", name);
  }
  require_supported(call.integer("smooth_softmax", 0) != 1, "smooth_softmax is not supported");
  for (const size_t past : {3, 4}) require_empty_past(call, past, 4);
  const Shape total = call.elements(call.input(6), "total_sequence_length");
  require(total.size() == 1, "total_sequence_length must be one number");
  Value* query = call.input(0);
  width_of(query);
  call.assume_equal(total[0], query->size(1));

  Heads parts = grouped_heads(call);
  call.match(parts.q, 1, parts.k, 1);
  const bool interleaved = call.integer("rotary_interleaved", 0) != 0;
  if (call.integer("do_rotary", 0) != 0) {
    // With no past, every sequence counts on from the very first of the position_ids.
    Value* first = call.optional(9);
    require(first == nullptr || first->rank() == 2, "position_ids must be [batch, length]");
    if (first != nullptr) {
      call.check(is_less(0, product(first->shape())), "position_ids must not be empty");
      first = call.slice(call.slice(first, 0, 0, 1), 1, 0, 1);
    }
    Value* positions = count_from(call, first, parts.q->size(1));
    for (Value** x : {&parts.q, &parts.k}) *x = rotate(call, *x, positions, call.input(7), call.input(8), interleaved);
  }
  parts.hide(parts.compare_places(Op::kLessOrEqual, call.input(5)), -INFINITY);
  parts.add_term(call.optional(10));
  const int64_t window = call.integer("local_window_size", -1);
  const bool causal = call.integer("causal", 1) != 0;
  require(window == -1 || window > 0, "local_window_size is {}; it must be -1, for no window, or a count", window);
  require_supported(causal || window == -1, "local_window_size without causal is not supported");
  return parts.attend(
      causal, {{"softcap", std::max(call.number("softcap", 0), 0.0)}, {"left_span", std::max<int64_t>(window, 0)}});
}

constexpr Lowering kLowerings[] = {
    {"Attention", attention, 7},
    {"GroupQueryAttention", group_query_attention, 16},
    {"MultiHeadAttention", multi_head_attention, 10},
    {"QAttention", quantized_attention, 9},
    {"RotaryEmbedding", rotary_embedding, 4},
};

}  // namespace

std::span<const Lowering> microsoft_attention_lowerings() { return kLowerings; }

}  // namespace serrate::graph::onnx
