#include "family.hpp"

namespace fuzz {
namespace {

struct Rows {
  Rows(Call& call, int row_rank) : c(call), type(c.any_float()), lead(c.sizes(4)), row(row_rank) {
    for (int64_t& size : row) size = c.size();
  }

  int32_t statistics() const { return type == kF64 ? kF64 : kF32; }
  int32_t parameter_type() const { return c.pick({type, statistics()}); }

  void describe_results(auto& a, const serrate_tensor* x, const serrate_tensor* residual) const {
    const bool is_int8 = c.flip();
    c.output(a.out, is_int8 ? kI8 : type, lead + row, x);
    if (is_int8) c.output(a.out_scale, kF32, lead);
    c.maybe_input(a.scale, parameter_type(), row);
    c.maybe_input(a.bias, parameter_type(), row);
    if (c.flip()) c.output(a.sum, type, lead + row, residual);
    c.maybe_output(a.mean, statistics(), lead);
    c.maybe_output(a.variance, statistics(), lead);
    c.option(a.epsilon);
    c.option(a.kind, 2);
  }

  Call& c;
  int32_t type;
  Sizes lead, row;
};

void norm(Call& c) {
  serrate_norm_args a{};
  c.option(a.norm_rank, 4);
  const Rows r(c, std::clamp(a.norm_rank, 1, 3));
  c.input(a.x, r.type, r.lead + r.row);
  c.maybe_input(a.residual, r.type, r.lead + r.row);
  c.maybe_input(a.x_bias, r.parameter_type(), r.row);
  r.describe_results(a, &a.x, &a.residual);
  dropout(c, a);
  RUN(norm);
}

void norm_backward(Call& c) {
  serrate_norm_backward_args a{};
  c.option(a.norm_rank, 4);
  const Rows r(c, std::clamp(a.norm_rank, 1, 3));
  c.input(a.grad_out, r.type, r.lead + r.row);
  c.input(a.x, r.type, r.lead + r.row);
  c.input(a.mean, r.statistics(), r.lead);
  c.input(a.variance, r.statistics(), r.lead);
  c.maybe_input(a.scale, r.parameter_type(), r.row);
  c.maybe_input(a.grad_sum, r.type, r.lead + r.row);
  c.output(a.grad_x, r.type, r.lead + r.row, &a.grad_out);
  if (c.flip()) c.output(a.grad_residual, r.type, r.lead + r.row, &a.grad_sum);
  for (serrate_tensor* grad : {&a.grad_scale, &a.grad_bias, &a.grad_x_bias})
    c.maybe_output(*grad, r.parameter_type(), r.row);
  c.option(a.epsilon);
  c.option(a.kind, 2);
  dropout(c, a);
  RUN(norm_backward);
}

void embedding_norm(Call& c) {
  serrate_embedding_norm_args a{};
  const Rows r(c, 1);
  const auto look_up = [&](serrate_tensor& ids, serrate_tensor& table) {
    const int64_t entries = c.size();
    Sizes shape(r.lead.begin() + c.byte() % (std::ssize(r.lead) + 1), r.lead.end());
    for (int64_t& size : shape) size = or_one(c, size);
    c.indices(ids, shape, Call::plus(entries, -1));
    c.input(table, r.type, {entries, r.row[0]});
  };
  look_up(a.ids_0, a.table_0);
  if (c.flip()) look_up(a.ids_1, a.table_1);
  if (c.flip()) look_up(a.ids_2, a.table_2);
  if (c.flip()) look_up(a.ids_3, a.table_3);
  r.describe_results(a, nullptr, nullptr);
  c.status(a.status);
  RUN(embedding_norm);
}

void round(Call& c) {
  serrate_round_args a{};
  c.input(a.x, 1 + c.byte() % 6, c.sizes(8));
  c.output(a.out, a.x.dtype, shape_of(a.x), &a.x);
  a.decimals = static_cast<int32_t>(Call::times(c.size(), c.flip() ? -1 : 1));
  c.option(a.ties, 2);
  RUN(round);
}

constexpr Entry kEntries[] = {ENTRY(norm), ENTRY(norm_backward), ENTRY(embedding_norm), ENTRY(round)};

}  // namespace

std::span<const Entry> norm_operations() { return kEntries; }

}  // namespace fuzz
