#include "attention/call.hpp"

#include <numeric>

#include "support/run.hpp"

namespace attention_tests {
namespace {

Sizes order_with_swap(const Sizes& shape, size_t first, size_t second) {
  Sizes order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (first < order.size() && second < order.size()) std::swap(order[first], order[second]);
  return order;
}

Layout term_layout(Placement placement, const Sizes& shape) {
  if (placement == Placement::kOdd) return {strides_for(shape, 3), 1};
  if (placement != Placement::kTransposed || shape.empty()) return {};
  if (shape.size() == 1) return {{2}};
  return {strides_for(shape, 0, order_with_swap(shape, shape.size() - 2, shape.size() - 1))};
}

int64_t row_width(const Array& array) { return array.shape.back() * array.shape[array.shape.size() - 2]; }

bool fuses_q(const Inputs& in) { return in.query_side.leading_shape == in.key_side.leading_shape; }

Array fused_rows(const Inputs& in) {
  std::vector<const Array*> parts{&in.k, &in.v};
  if (fuses_q(in)) parts.insert(parts.begin(), &in.q);
  Array fused{in.c.dtype, in.key_side.leading_shape, {}};
  for (int64_t row = 0; row < product(fused.shape); ++row) {
    for (const Array* part : parts) {
      const auto first = part->values.begin() + row * row_width(*part);
      fused.values.insert(fused.values.end(), first, first + row_width(*part));
    }
  }
  fused.shape.push_back((fuses_q(in) ? row_width(in.q) : 0) + row_width(in.k) + row_width(in.v));
  return fused;
}

// The part of each row of `fused` that starts at `column`, with its heads as an axis.
serrate_tensor part_of(const DeviceTensor& fused, int64_t column, const Array& part) {
  const int last = fused.raw().rank - 1;
  serrate_tensor view = slice(fused, last, column, column + row_width(part));
  view.rank += 1;
  view.shape[last] = part.shape[last];
  view.shape[last + 1] = view.strides[last] = part.shape.back();
  view.strides[last + 1] = 1;
  return view;
}

serrate_tensor with_heads_before_tokens(serrate_tensor tensor) {
  std::swap(tensor.shape[1], tensor.shape[2]);
  std::swap(tensor.strides[1], tensor.strides[2]);
  return tensor;
}

serrate_tensor as_column(serrate_tensor vector) {
  vector.rank = 2;
  vector.shape[1] = vector.strides[1] = 1;
  return vector;
}

void overwrite(const DeviceTensor& tensor, const Array& array) {
  if (tensor.raw().dtype != SERRATE_DTYPE_NONE) tensor.write(array);
}

Array dropout_state_of(const Case& c) {
  return c.dropout.has_state ? vector_of(kInt64, Sizes(2, static_cast<int64_t>(c.seed))) : Array{};
}

}  // namespace

Layout rows_layout(const Case& c, const Sizes& shape, uint64_t which) {
  switch (c.memory) {
    case Memory::kHeadsFirst:
      return {strides_for(shape, 0, order_with_swap(shape, shape.size() - 3, shape.size() - 2))};
    case Memory::kTokensFirst:
      return {strides_for(shape, 0, order_with_swap(shape, 0, shape.size() - 3))};
    case Memory::kAlignedGaps:
      return {strides_for(shape, 8 * static_cast<int64_t>(which + 1)), 8};
    case Memory::kOddGaps:
      return {strides_for(shape, static_cast<int64_t>(which + 1))};
    case Memory::kMisaligned:
      return {.misalignment = 1};
    case Memory::kOneMisaligned:
      return {.misalignment = c.seed % 4 == which ? int64_t{1} << (c.seed / 4 % 3) : 0};
    default:
      return {};
  }
}

Layout small_layout(const Case& c, const Sizes& shape) {
  if (c.memory == Memory::kOddGaps) return term_layout(Placement::kTransposed, shape);
  return term_layout(c.memory == Memory::kMisaligned ? Placement::kOdd : Placement::kAligned, shape);
}

Call::Call(const Backend& on, const Inputs& in) : backend(on), c(in.c) {
  args.struct_size = sizeof args;
  const bool is_fused = c.memory == Memory::kFused;
  const int64_t k_column = is_fused && fuses_q(in) ? row_width(in.q) : 0;
  if (is_fused) {
    fused = input(on, fused_rows(in));
    args.k = part_of(fused, k_column, in.k);
    args.v = part_of(fused, k_column + row_width(in.k), in.v);
  } else {
    args.k = k = input(on, in.k, rows_layout(c, in.k.shape, 1));
    args.v = v = input(on, in.v, rows_layout(c, in.v.shape, 2));
  }
  args.q = k_column > 0 ? part_of(fused, 0, in.q) : (q = input(on, in.q, rows_layout(c, in.q.shape, 0))).raw();
  args.out = out = output(on, c.dtype, in.out_shape(), rows_layout(c, in.out_shape(), 3));
  if (c.lse) args.lse = lse = output(on, kFloat32, in.lse_shape(), small_layout(c, in.lse_shape()));

  const auto indices = [&](const Array& array) { return input(on, array, small_layout(c, array.shape)); };
  args.q_offsets = q_offsets = indices(in.query_side.offsets);
  args.kv_offsets = kv_offsets = indices(in.key_side.offsets);
  args.q_lengths = q_lengths = indices(in.query_side.lengths);
  args.kv_lengths = kv_lengths = indices(in.key_side.lengths);

  const auto term = [&](const Array& array, const Term& how) {
    return input(on, array, term_layout(how.placement, array.shape));
  };
  args.bias = bias = term(in.bias, c.bias);
  args.block_bias = block_bias = term(in.block_bias, c.block_bias);
  args.relative_bias = relative_bias = term(in.relative_bias, c.relative_bias);
  args.alibi_slopes = alibi = term(in.alibi, c.alibi);
  args.sinks = sinks = term(in.sinks, c.sinks);

  args.scale = c.scale;
  args.softcap = c.softcap;
  args.left_span = c.left_span;
  args.right_span = c.right_span;
  args.causal = c.causal ? 1 : 0;
  args.align = c.top_left ? SERRATE_ALIGN_TOP_LEFT : SERRATE_ALIGN_BOTTOM_RIGHT;
  args.batch_invariant = c.batch_invariant ? 1 : 0;
  args.allow_tf32 = c.allow_tf32 ? 1 : 0;
  args.dropout_state = dropout_state = input(on, dropout_state_of(c));
  args.dropout_rate = c.dropout.rate;
  args.dropout_seed = Dropout::kSeed;
  args.dropout_offset = Dropout::kOffset;
  args.dropout_mode =
      c.dropout.downscales ? SERRATE_DROPOUT_DOWNSCALE_IN_INFERENCE : SERRATE_DROPOUT_UPSCALE_IN_TRAINING;
  args.dropout_inference = c.dropout.is_inference ? 1 : 0;
}

serrate_padded_attention_args Call::paddle_args() const {
  return {.struct_size = sizeof(serrate_padded_attention_args),
          .q = with_heads_before_tokens(args.q),
          .k = with_heads_before_tokens(args.k),
          .v = with_heads_before_tokens(args.v),
          .out = with_heads_before_tokens(args.out),
          .q_lengths = c.seed % 2 == 0 ? args.q_lengths : as_column(args.q_lengths),
          .kv_lengths = c.seed % 2 == 0 ? args.kv_lengths : as_column(args.kv_lengths),
          .mask = args.bias,
          .status = args.status,
          .scale = args.scale,
          .pre_cache_length = c.pre_cache,
          .causal = args.causal,
          .allow_tf32 = args.allow_tf32};
}

Outcome Call::run() const {
  if (!c.paddle) return harness::run(backend, serrate_attention_workspace_size, serrate_attention, args);
  return harness::run(backend, serrate_padded_attention_workspace_size, serrate_padded_attention, paddle_args());
}

void Call::load(const Inputs& in) const {
  overwrite(q, in.q);
  overwrite(k, in.k);
  overwrite(v, in.v);
  if (c.memory == Memory::kFused) fused.write(fused_rows(in));
  overwrite(q_offsets, in.query_side.offsets);
  overwrite(kv_offsets, in.key_side.offsets);
  overwrite(q_lengths, in.query_side.lengths);
  overwrite(kv_lengths, in.key_side.lengths);
  overwrite(bias, in.bias);
  overwrite(block_bias, in.block_bias);
  overwrite(relative_bias, in.relative_bias);
  overwrite(alibi, in.alibi);
  overwrite(sinks, in.sinks);
  overwrite(dropout_state, dropout_state_of(in.c));
  out.poison();
  lse.poison();
}

}  // namespace attention_tests
