#include <array>

#include "family.hpp"

namespace fuzz {
namespace {

struct Jagged {
  Jagged(Call& c, auto& a, int32_t dtype) : type(dtype), batch(c.size()), rows(c.size()), m(c.size()), n(c.size()) {
    inner = c.sizes(3);
    c.offsets(a.offsets, batch, rows);
    c.status(a.status);
    if constexpr (requires { a.max_length; }) a.max_length = c.flip() ? Call::plus(c.size(), -1) : 0;
  }

  Sizes values() const { return Sizes{rows} + inner; }
  Sizes padded() const { return Sizes{batch, m} + inner; }
  Sizes reduced() const { return Sizes{batch} + inner; }
  Sizes blocks(Call& c) const { return {c.flip() ? c.size() : Call::times(rows, rows)}; }

  int32_t type;
  int64_t batch, rows, m, n;
  Sizes inner;
};

void mask(Call& c, serrate_tensor& field, int64_t batch, int64_t positions) {
  c.indices(field, {batch, positions}, 1, c.pick({kBool, kI8, kI32, kI64}));
}

void lengths_to_offsets(Call& c) {
  serrate_lengths_to_offsets_args a{};
  const Sizes lists = c.sizes(1);
  const int64_t batch = c.size();
  c.indices(a.lengths, lists + Sizes{batch}, c.size());
  c.output(a.offsets, c.index_type(), lists + Sizes{Call::plus(batch, 1)});
  c.status(a.status);
  RUN(lengths_to_offsets);
}

void mask_to_offsets(Call& c) {
  serrate_mask_to_offsets_args a{};
  const int64_t batch = c.size();
  mask(c, a.mask, batch, c.size());
  c.output(a.offsets, c.index_type(), {Call::plus(batch, 1)});
  c.status(a.status);
  RUN(mask_to_offsets);
}

void jagged_jagged_bmm(Call& c) {
  serrate_jagged_jagged_bmm_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.x, j.type, {j.rows, j.m});
  c.input(a.y, j.type, {j.rows, j.n});
  c.output(a.out, j.type, {j.batch, j.m, j.n});
  RUN(jagged_jagged_bmm);
}

void jagged_dense_bmm(Call& c) {
  serrate_jagged_dense_bmm_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.x, j.type, {j.rows, j.m});
  c.input(a.y, j.type, {j.batch, j.m, j.n});
  if (c.flip()) c.input(a.bias, j.type, c.flip() ? Sizes{j.batch, j.n} : Sizes{j.n});
  c.output(a.out, j.type, {j.rows, j.n});
  RUN(jagged_dense_bmm);
}

void jagged_pairwise_bmm(Call& c) {
  serrate_jagged_pairwise_bmm_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.x, j.type, {j.rows, j.m});
  c.input(a.y, j.type, {j.rows, j.m});
  c.output(a.out, j.type, j.blocks(c));
  RUN(jagged_pairwise_bmm);
}

void square_jagged_bmm(Call& c) {
  serrate_square_jagged_bmm_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.blocks, j.type, j.blocks(c));
  c.input(a.y, j.type, {j.rows, j.n});
  c.output(a.out, j.type, {j.rows, j.n});
  c.option(a.transpose, 2);
  RUN(square_jagged_bmm);
}

void jagged_softmax(Call& c) {
  serrate_jagged_softmax_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.values, j.type, j.values());
  c.output(a.out, j.type, j.values(), &a.values);
  RUN(jagged_softmax);
}

void jagged_softmax_backward(Call& c) {
  serrate_jagged_softmax_backward_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.grad_out, j.type, j.values());
  c.input(a.out, j.type, j.values());
  c.output(a.grad_values, j.type, j.values(), &a.grad_out);
  RUN(jagged_softmax_backward);
}

void jagged_reduce(Call& c) {
  serrate_jagged_reduce_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.values, j.type, j.values());
  c.output(a.out, j.type, j.reduced());
  c.option(a.reduction, 3);
  RUN(jagged_reduce);
}

void jagged_reduce_backward(Call& c) {
  serrate_jagged_reduce_backward_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.grad_out, j.type, j.reduced());
  c.maybe_input(a.values, j.type, j.values());
  c.output(a.grad_values, j.type, j.values());
  c.option(a.reduction, 3);
  RUN(jagged_reduce_backward);
}

void jagged_to_padded(Call& c) {
  serrate_jagged_to_padded_args a{};
  const Jagged j(c, a, c.any_type());
  c.input(a.values, j.type, j.values());
  if (c.flip()) mask(c, a.mask, j.batch, j.m);
  c.output(a.out, j.type, j.padded());
  c.option(a.padding_value);
  RUN(jagged_to_padded);
}

void padded_to_jagged(Call& c) {
  serrate_padded_to_jagged_args a{};
  const Jagged j(c, a, c.any_type());
  c.input(a.padded, j.type, j.padded());
  if (c.flip()) mask(c, a.mask, j.batch, j.m);
  c.output(a.out, j.type, j.values());
  RUN(padded_to_jagged);
}

void jagged_elementwise(Call& c) {
  serrate_jagged_elementwise_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.x, j.type, j.values());
  c.option(a.broadcast, 3);
  if (a.broadcast == SERRATE_BROADCAST_NONE) {
    c.input(a.y, j.type, c.flip() ? j.values() : j.padded());
  } else {
    c.input(a.y, j.type, a.broadcast == SERRATE_BROADCAST_PER_ROW ? Sizes{j.rows} : j.reduced());
  }
  const Sizes shape = c.flip() ? j.padded() : j.values();
  c.output(a.out, j.type, shape, c.flip() ? &a.x : &a.y);
  c.option(a.operation, 2);
  RUN(jagged_elementwise);
}

// Returns how many segments are selected.
int64_t selection(Call& c, auto& a, const Jagged& j) {
  const bool has_indices = c.flip();
  const int64_t selected = has_indices ? j.m : j.batch;
  if (has_indices) c.indices(a.indices, {selected}, Call::plus(j.batch, -1));
  if (c.flip()) c.indices(a.starts, {selected}, 1);
  return selected;
}

void jagged_select(Call& c) {
  serrate_jagged_select_args a{};
  const Jagged j(c, a, c.any_type());
  c.input(a.values, j.type, j.values());
  c.maybe_output(a.out, j.type, Sizes{j.n} + j.inner);
  const int64_t selected = selection(c, a, j);
  c.output(a.out_offsets, c.index_type(), {Call::plus(selected, 1)});
  RUN(jagged_select);
}

void jagged_select_backward(Call& c) {
  serrate_jagged_select_backward_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.grad_out, j.type, Sizes{j.n} + j.inner);
  c.offsets(a.out_offsets, selection(c, a, j), j.n);
  c.output(a.grad_values, j.type, j.values());
  RUN(jagged_select_backward);
}

// The shapes of x, y and the joined tensor.
std::array<Sizes, 3> join_shapes(Call& c, auto& a) {
  const int64_t batch = c.size(), x_rows = c.size(), y_rows = c.size();
  const Sizes inner = c.sizes(3);
  c.offsets(a.x_offsets, batch, x_rows);
  c.offsets(a.y_offsets, batch, y_rows);
  c.status(a.status);
  if constexpr (requires { a.out_offsets; }) c.output(a.out_offsets, c.index_type(), {Call::plus(batch, 1)});
  return {Sizes{x_rows} + inner, Sizes{y_rows} + inner,
          Sizes{c.flip() ? c.size() : Call::plus(x_rows, y_rows)} + inner};
}

void jagged_concat(Call& c) {
  serrate_jagged_concat_args a{};
  const int32_t type = c.any_type();
  const auto [x, y, joined] = join_shapes(c, a);
  c.input(a.x, type, x);
  c.input(a.y, type, y);
  c.output(a.out, type, joined);
  RUN(jagged_concat);
}

void jagged_split(Call& c) {
  serrate_jagged_split_args a{};
  const int32_t type = c.any_type();
  const auto [x, y, joined] = join_shapes(c, a);
  c.input(a.values, type, joined);
  c.output(a.x, type, x);
  c.output(a.y, type, y);
  RUN(jagged_split);
}

constexpr Entry kEntries[] = {ENTRY(lengths_to_offsets),
                              ENTRY(mask_to_offsets),
                              ENTRY(jagged_jagged_bmm),
                              ENTRY(jagged_dense_bmm),
                              ENTRY(jagged_pairwise_bmm),
                              ENTRY(square_jagged_bmm),
                              ENTRY(jagged_softmax),
                              ENTRY(jagged_softmax_backward),
                              ENTRY(jagged_reduce),
                              ENTRY(jagged_reduce_backward),
                              ENTRY(jagged_to_padded),
                              ENTRY(padded_to_jagged),
                              ENTRY(jagged_elementwise),
                              ENTRY(jagged_select),
                              ENTRY(jagged_select_backward),
                              ENTRY(jagged_concat),
                              ENTRY(jagged_split)};

}  // namespace

std::span<const Entry> jagged_operations() { return kEntries; }

}  // namespace fuzz
