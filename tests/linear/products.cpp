#include "linear/products.hpp"

#include <algorithm>
#include <cmath>

namespace linear_tests {
namespace {

Layout random_layout(Random& random, const Sizes& shape, bool may_transpose) {
  const bool transpose = may_transpose && shape.size() == 2 && random.chance(0.3);
  Sizes strides = strides_for(shape, random.pick<int64_t>({0, 0, 1, 16}), transpose ? Sizes{1, 0} : Sizes{});
  if (may_transpose && random.chance(0.1)) {
    for (int64_t& stride : strides) stride *= 2;
  }
  return {strides, random.pick<int64_t>({0, 0, 0, 1, 4})};
}

}  // namespace

Product random_product(Random& random, Shape shape, int32_t dtype, int32_t out_dtype, int32_t activation,
                       int32_t bias_dtype) {
  const double spread = 1 / std::sqrt(static_cast<double>(shape.k) + 1);
  Product product{.x = {}, .weight = {}, .out_dtype = out_dtype, .activation = activation};
  if (dtype_bytes(dtype) == 1) {
    const auto bytes = [&](const Sizes& sizes) {
      return dtype == kInt8 ? random.integers(kInt8, sizes, -128, 127) : random.normals(kFloat8, sizes, 74);
    };
    product.x = bytes({shape.m, shape.k});
    product.weight = bytes({shape.n, shape.k});
    if (out_dtype == kInt32) return product;
    product.x_scale = random.uniforms(kFloat32, {shape.m}, 0.005, 0.02);
    product.weight_scale = random.uniforms(kFloat32, {shape.n}, 0.005 * spread, 0.02 * spread);
  } else {
    product.x = random.normals(dtype, {shape.m, shape.k});
    product.weight = random.normals(dtype, {shape.n, shape.k}, spread);
  }
  product.bias = random.normals(bias_dtype != 0 ? bias_dtype : out_dtype, {shape.n});
  return product;
}

Layouts random_layouts(Random& random, const Product& product) {
  return {random_layout(random, product.x.shape, true),
          random_layout(random, product.weight.shape, true),
          random_layout(random, product.out_shape(), false),
          {{random.pick<int64_t>({1, 1, 3})}, random.pick<int64_t>({0, 0, 1})}};
}

serrate_tensor transposed(serrate_tensor matrix) {
  std::swap(matrix.shape[0], matrix.shape[1]);
  std::swap(matrix.strides[0], matrix.strides[1]);
  return matrix;
}

Placed::Placed(const Backend& where, const Product& product, const Layouts& layouts)
    : backend(where),
      x(input(where, product.x, layouts.x)),
      weight(input(where, product.weight, layouts.weight)),
      bias(input(where, product.bias, layouts.vectors)),
      x_scale(input(where, product.x_scale, layouts.vectors)),
      weight_scale(input(where, product.weight_scale, layouts.vectors)),
      out(output(where, product.out_dtype, product.out_shape(), layouts.out)),
      activation(product.activation) {}

int64_t Placed::workspace_bytes() const {
  int64_t bytes = -1;
  must(with_operation([&](auto query, auto, const auto& args) { return query(backend.context, &args, &bytes); }));
  return bytes;
}

Array Placed::result() const {
  must(with_operation(
      [&](auto query, auto operation, const auto& args) { return run(backend, query, operation, args); }));
  return out.read();
}

Verdict is_right(const Array& found, const Expected& expected) {
  return found.dtype == kInt32 ? is_close(found, expected.exact, 0)
                               : is_accurate(found, expected.exact, expected.plain);
}

Verdict is_right(const Placed& placed, const Expected& expected) {
  Array found = placed.result();
  for (int64_t i = 0; placed.backend.is_gpu && i < expected.slack.size(); ++i) {
    const double error = found[i] - expected.exact[i];
    if (std::isfinite(error)) found[i] -= std::clamp(error, -expected.slack[i], expected.slack[i]);
  }
  return is_right(found, expected);
}

void check_everywhere(const Product& product, const Layouts& layouts) {
  const Expected expected = reference(product);
  const std::string about =
      text("%s x %s into %s, bias %s, activation %d; strides %s %s %s; misaligned by %d %d %d",
           list_text(product.x.shape).c_str(), list_text(product.weight.shape).c_str(), dtype_name(product.out_dtype),
           product.bias ? dtype_name(product.bias.dtype) : "absent", product.activation,
           list_text(layouts.x.strides).c_str(), list_text(layouts.weight.strides).c_str(),
           list_text(layouts.out.strides).c_str(), static_cast<int>(layouts.x.misalignment),
           static_cast<int>(layouts.weight.misalignment), static_cast<int>(layouts.out.misalignment));
  for (const Backend& backend : backends()) {
    INFO(backend.name, " ", std::string(dtype_name(product.x.dtype)), " ", about);
    CHECK(is_right(Placed(backend, product, layouts), expected));
  }
}

void check_quantize(const Array& x, const Array& fixed_scale, const Layout& layout, int32_t dtype) {
  const Quantized wanted = quantized(x, fixed_scale, dtype);
  for (const Backend& backend : backends()) {
    INFO(backend.name, " ", std::string(dtype_name(x.dtype)), " ", list_text(x.shape), " into ",
         std::string(dtype_name(dtype)));
    const DeviceTensor in = input(backend, x, layout);
    const DeviceTensor out = output(backend, dtype, x.shape, layout);
    const DeviceTensor scale =
        fixed_scale ? input(backend, fixed_scale) : output(backend, kFloat32, wanted.scale.shape);
    const serrate_quantize_args args{sizeof args, in, out, scale, fixed_scale ? 1 : 0, 0};
    must(run(backend, serrate_quantize_workspace_size, serrate_quantize, args));
    CHECK(same_bits(out.read(), wanted.values));
    CHECK(same_bits(scale.read(), fixed_scale ? fixed_scale : wanted.scale));
  }
}

void check_dequantize(const Array& x, const Array& scale, const Array& column_scale, int32_t dtype,
                      const Layout& layout) {
  Array wanted = filled(dtype, x.shape);
  const int64_t width = x.shape.back();
  for (int64_t i = 0; i < x.size(); ++i) {
    const double scaled = round_to(kFloat32, round_to(kFloat32, x[i]) * scale[i / width % scale.size()]);
    wanted[i] = round_to(dtype, column_scale ? round_to(kFloat32, scaled * column_scale[i % width]) : scaled);
  }
  for (const Backend& backend : backends()) {
    INFO(backend.name, " ", std::string(dtype_name(dtype)), " ", list_text(x.shape));
    const DeviceTensor in = input(backend, x, layout), rows = input(backend, scale),
                       columns = input(backend, column_scale);
    const DeviceTensor out = output(backend, dtype, x.shape, layout);
    const serrate_dequantize_args args{sizeof args, in, rows, columns, out};
    must(run(backend, serrate_dequantize_workspace_size, serrate_dequantize, args));
    CHECK(same_bits(out.read(), wanted));
  }
}

}  // namespace linear_tests
