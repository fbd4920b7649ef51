#include "linear/products.hpp"

#include <cmath>

#include "serrate/memory.h"

namespace linear_tests {
namespace {

// The harness's own workspace goes through the host, which is slow at cuBLASLt's 32 MiB. This one stays on the device.
class Workspace {
 public:
  Workspace(const Backend& backend, int64_t bytes)
      : backend_(backend), bytes_(bytes), memory_(allocate(backend, bytes + 2 * kGuard)) {
    must(serrate_fill(backend.context, memory_.get(), 0xFF, bytes + 2 * kGuard, backend.stream));
  }

  char* data() const { return memory_.get() + kGuard; }

  bool guards_intact() const {
    std::string guards(2 * kGuard, 0);
    must(serrate_copy_to_host(backend_.context, guards.data(), memory_.get(), kGuard, backend_.stream));
    must(serrate_copy_to_host(backend_.context, guards.data() + kGuard, data() + bytes_, kGuard, backend_.stream));
    return guards == std::string(2 * kGuard, '\xFF');
  }

 private:
  static constexpr int64_t kGuard = 1025;  // Odd, for the worst alignment.

  Backend backend_;
  int64_t bytes_;
  std::shared_ptr<char> memory_;
};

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
  if (dtype == kInt8) {
    product.x = random.integers(kInt8, {shape.m, shape.k}, -128, 127);
    product.weight = random.integers(kInt8, {shape.n, shape.k}, -128, 127);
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
  const int64_t bytes = workspace_bytes();
  const Workspace workspace(backend, bytes);
  must(with_operation([&](auto, auto operation, const auto& args) {
    return operation(backend.context, &args, workspace.data(), bytes, backend.stream);
  }));
  must(finish(backend));
  CHECK(workspace.guards_intact());
  return out.read();
}

Verdict is_right(const Array& found, const Expected& expected) {
  return found.dtype == kInt32 ? is_close(found, expected.exact, 0)
                               : is_accurate(found, expected.exact, expected.plain);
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
    CHECK(is_right(Placed(backend, product, layouts).result(), expected));
  }
}

}  // namespace linear_tests
