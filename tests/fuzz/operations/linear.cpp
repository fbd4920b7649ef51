#include "family.hpp"

namespace fuzz {
namespace {

Sizes or_single(Call& c, const Sizes& shape) { return c.flip() ? Sizes{1} : shape; }

struct Product {
  explicit Product(Call& c) : type(c.narrow_float()), lead(c.sizes(4)), k(c.size()), n(c.size()) {}

  int32_t type;
  Sizes lead;
  int64_t k, n;
};

void linear(Call& c) {
  serrate_linear_args a{};
  const Product p(c);
  c.input(a.x, p.type, p.lead + Sizes{p.k});
  c.input(a.weight, p.type, {p.n, p.k});
  c.maybe_input(a.bias, c.pick({p.type, kF32}), {p.n});
  c.output(a.out, p.type, p.lead + Sizes{p.n});
  c.option(a.activation, 5);
  c.option(a.allow_tf32, 2);
  RUN(linear);
}

void matmul_int8(Call& c) {
  serrate_matmul_int8_args a{};
  const Product p(c);
  c.input(a.a, kI8, p.lead + Sizes{p.k});
  c.input(a.b, kI8, {p.k, p.n});
  c.output(a.out, kI32, p.lead + Sizes{p.n});
  RUN(matmul_int8);
}

void quantized_linear(Call& c) {
  serrate_quantized_linear_args a{};
  const Product p(c);
  c.input(a.x, kI8, p.lead + Sizes{p.k});
  c.input(a.x_scale, kF32, or_single(c, p.lead));
  c.input(a.weight, kI8, {p.n, p.k});
  c.input(a.weight_scale, kF32, or_single(c, {p.n}));
  c.maybe_input(a.bias, c.pick({p.type, kF32}), {p.n});
  c.output(a.out, p.type, p.lead + Sizes{p.n});
  c.option(a.activation, 5);
  c.option(a.reserved, 1);
  RUN(quantized_linear);
}

void quantize(Call& c) {
  serrate_quantize_args a{};
  const Product p(c);
  c.input(a.x, p.type, p.lead + Sizes{p.k});
  c.output(a.out, kI8, shape_of(a.x));
  c.option(a.fixed_scale, 2);
  c.output(a.scale, kF32, or_single(c, p.lead));
  RUN(quantize);
}

void dequantize(Call& c) {
  serrate_dequantize_args a{};
  const Product p(c);
  c.input(a.x, c.pick({kI8, kI32}), p.lead + Sizes{p.k});
  c.input(a.scale, kF32, or_single(c, p.lead));
  c.maybe_input(a.column_scale, kF32, or_single(c, {p.k}));
  c.output(a.out, p.type, shape_of(a.x));
  RUN(dequantize);
}

constexpr Entry kEntries[] = {ENTRY(linear), ENTRY(matmul_int8), ENTRY(quantized_linear), ENTRY(quantize),
                              ENTRY(dequantize)};

}  // namespace

std::span<const Entry> linear_operations() { return kEntries; }

}  // namespace fuzz
