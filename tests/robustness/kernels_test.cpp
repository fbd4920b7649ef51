// Small calls that launch every kernel: what scripts/gpu_checks.py runs under compute-sanitizer. It also says which
// kernels were missed. The cases are its units of work, so each is kept short.
#include "attention_backward/check.hpp"
#include "blocks/check.hpp"
#include "hstu/check.hpp"
#include "jagged/joins.hpp"
#include "jagged/operations.hpp"
#include "linear/forcer.hpp"
#include "norm/embeddings.hpp"
#include "robustness/encoder.hpp"
#include "serrate/round.h"
#include "serving/append.hpp"

using namespace harness;

namespace {

using attention_tests::Fill;
using robustness::OnnxWriter;

constexpr int32_t kHalfTypes[] = {kFloat16, kBFloat16};

// Short, middling and long sequences. The last ends inside a tile, where the buffers end.
attention_tests::Case mixed(int32_t dtype, int64_t dim, attention_tests::Case c = {}) {
  c.queries = {3, 0, 40, 70};
  c.keys = {9, 2, 50, 135};
  c.dtype = dtype;
  c.dim = dim;
  c.heads = 1;
  return c;
}

// check() takes each case through both of Hopper's routes.
void check_forward(int32_t dtype, std::initializer_list<int64_t> dims) {
  using attention_tests::Case;
  for (const int64_t dim : dims) {
    for (const Case& options : {Case{}, Case{.softcap = 3}, Case{.alibi = {Fill::kNormal, "h"}},
                                Case{.bias = {Fill::kMinusInfinity, "b11k"}}, Case{.dropout = {.rate = 0.3}}}) {
      if (dtype == kFloat32 && (options.softcap != 0 || options.alibi || options.dropout.rate != 0)) continue;
      check(mixed(dtype, dim, options));
    }
    if (dtype != kFloat32 && dim <= 64)
      check(Case{.queries = {520}, .keys = {2050}, .dtype = dtype, .heads = 1, .dim = dim});
  }
}

void check_backward(int32_t dtype) {
  for (const int64_t dim : {32, 64, 128, 256}) {
    attention_tests::check_backward(mixed(dtype, dim), {.deterministic = dim == 128});
    attention_tests::Case raised = mixed(dtype, dim);
    raised.queries.push_back(1);  // The last sequence's scores stay as they are.
    raised.keys.push_back(1);
    attention_tests::check_raised_scores(raised);
    if (dtype != kFloat32) attention_tests::check_backward(mixed(dtype, dim, {.dropout = {.rate = 0.3}}));
  }
  attention_tests::check_backward(
      mixed(dtype, 32, {.relative_bias = {Fill::kNormal, "he"}, .sinks = {Fill::kNormal, "h"}}),
      {.deterministic = true});
}

// Each has kernels of its own, in both passes.
void check_options(int32_t dtype, int64_t dim) {
  using attention_tests::Case;
  const attention_tests::Term band{Fill::kBool, "b1qk", false, attention_tests::Placement::kAligned, true};
  for (const Case& options :
       {Case{.softcap = 3}, Case{.alibi = {Fill::kNormal, "h"}}, Case{.relative_bias = {Fill::kNormal, "he"}},
        Case{.bias = band}, Case{.softcap = 3, .dropout = {.rate = 0.3}}}) {
    if (options.relative_bias || options.bias || options.dropout.rate != 0) check(mixed(dtype, dim, options));
    if (dim != 96) attention_tests::check_backward(mixed(dtype, dim, options));
  }
}

void check_wide(int32_t dtype) {
  using attention_tests::Case;
  for (const Case& options : {Case{.value_dim = 512}, Case{.value_dim = 512, .softcap = 3}}) {
    for (const int64_t dim : {512, 576}) check(mixed(dtype, dim, options));
    attention_tests::check_backward(mixed(dtype, 320, options));
  }
  const Case decoding{
      .queries = {1, 1}, .keys = {400, 31}, .dtype = dtype, .heads = 16, .kv_heads = 1, .dim = 576, .value_dim = 512};
  for (const bool float8 : {false, true})
    serving_tests::check_cached(decoding, {.page_size = 16, .float8 = float8, .latent = true});
}

void check_float8_attention(int32_t dtype) {
  for (const int64_t dim : {64, 128, 256}) {
    for (const bool float8_queries : {false, true}) {
      for (const double softcap : {0, 3})
        serving_tests::check_cached(mixed(dtype, dim, {.softcap = softcap}), {16, true, float8_queries});
    }
  }
}

void check_hstu(int32_t dtype) {
  using hstu_tests::Table;
  const auto sized = [&](int64_t dim, hstu_tests::Case c) {
    c.dtype = dtype;
    c.heads = c.kv_heads = 1;
    c.dim = c.value_dim = dim;
    return c;
  };
  for (const int64_t dim : {32, 64, 96, 128, 256}) {
    check(sized(dim, {.lengths = {3, 0, 270}, .targets = {1, 0, 230}}));
    check(sized(dim, {.lengths = {20, 130}, .positions = Table::kVector, .times = Table::kVector}));
    if (dim <= 64) check(sized(dim, {.lengths = {2, 0, 0, 1}}), {hstu_tests::kForward});  // Spare offsets.
    // With this mean length, wide heads do not take the spread tiles.
    if (dim > 64 && dtype != kFloat32) check(sized(dim, {.lengths = {200}}), {hstu_tests::kForward});
  }
  check(sized(32, {.lengths = {70}, .positions = Table::kVector, .times = Table::kVector, .deterministic = true}));
}

void check_jagged(int32_t dtype) {
  Random random(1);
  const jagged::Batch batch = jagged::batch_of({5, 0, 37}, 1, 2);
  for (const int64_t width : {3, 16}) {
    for (const jagged::Operation& operation : jagged::every_operation(random, dtype, batch, width))
      check(operation, batch);
    const Array x = random.normals(dtype, {batch.rows, width});
    check(jagged::reduce(x, SERRATE_REDUCE_SUM, batch), batch);
  }
}

void check_products(int32_t dtype) {
  Random random(2);
  const jagged::Batch batch = jagged::batch_of({7, 260});
  for (const int64_t n : {32, 104, 136}) {
    for (const int64_t k : {24, 72}) {
      if (k > 24 && n > 32) continue;
      const jagged::Batch used = k == 24 && n == 32 ? jagged::batch_of({7, 50}) : batch;
      const Array x = random.normals(dtype, {used.rows, k});
      check(jagged::jagged_jagged(x, random.normals(dtype, {used.rows, n}), used), used);
      for (const bool transposed : {false, true}) {
        check(jagged::jagged_dense(x, random.normals(dtype, {2, k, n}), {}, transposed), used);
      }
    }
  }
}

void check_norms(int32_t dtype) {
  using norm_tests::Case;
  using norm_tests::Placement;
  for (const Case& c :
       {Case{dtype, {9, 64}}, Case{dtype, {3, 1024}}, Case{dtype, {9, 37}}, Case{dtype, {3, 301}},
        Case{dtype, {3, 1001}}, Case{dtype, {1, 20000}}, Case{.dtype = dtype, .shape = {3, 256}, .int8 = true},
        Case{.dtype = dtype, .shape = {3, 256}, .residual = true, .dropout_rate = 0.3},
        Case{.dtype = dtype, .shape = {3, 301}, .x_bias = true}}) {
    norm_tests::check_forward(c);
    norm_tests::check_backward(c);
  }
  norm_tests::check_forward({.dtype = dtype, .shape = {1, 40000}, .int8 = dtype == kFloat64});
  norm_tests::check_embeddings(dtype, 72, 2, 0);
}

linear_tests::Product activated_product(Random& random, int64_t rows, int32_t dtype, int64_t columns = 104) {
  const int32_t out_dtype = dtype == kInt8 ? kInt32 : dtype == kFloat8 ? kFloat16 : dtype;
  return linear_tests::random_product(random, {rows, 48, columns}, dtype, out_dtype,
                                      dtype == kInt8 ? 0 : SERRATE_ACTIVATION_GELU);
}

void check_many_rows(Random& random, int32_t dtype) {
  const linear_tests::Product product = activated_product(random, 70, dtype);
  linear_tests::check_everywhere(product);
  linear_tests::check_everywhere(product, {.x = {{96, 2}}, .weight = {.misalignment = 1}});
}

// The graph's one output.
Array run_graph(const Backend& backend, const std::string& file, const serrate_model_options& options,
                const std::vector<Array>& inputs) {
  const robustness::Model model = robustness::make_model(backend, file, options);
  std::vector<DeviceTensor> placed;
  std::vector<serrate_tensor> in;
  for (const Array& values : inputs) in.push_back(placed.emplace_back(input(backend, values)));
  serrate_tensor sizes;
  must(serrate_model_size_output(model.get(), in.data(), std::ssize(in), 0, &sizes, backend.stream));
  const DeviceTensor out = output(backend, sizes.dtype, shape_of(sizes));
  must(serrate_model_run(model.get(), in.data(), std::ssize(in), &out.raw(), 1, backend.stream));
  must(finish(backend));
  return out.read();
}

std::string matrix_input(OnnxWriter& onnx, const std::string& name, const Array& x) {
  return onnx.input(name, x.dtype, {std::to_string(x.shape[0]), std::to_string(x.shape[1])});
}

// The graph is in float32, which holds the product's values exactly.
std::string linear_node(OnnxWriter& onnx, const std::string& x, const linear_tests::Product& product) {
  const std::string weight = onnx.node("Transpose", {onnx.constant(converted(product.weight, kFloat32))});
  return onnx.node("Add", {onnx.node("MatMul", {x, weight}), onnx.constant(converted(product.bias, kFloat32))});
}

// `build` gives the name of the one output, which is compared with the CPU's.
void check_graph(const Array& x, const std::function<std::string(OnnxWriter&, const std::string&)>& build) {
  OnnxWriter onnx;
  const std::string file = onnx.finish({build(onnx, matrix_input(onnx, "x", x))});
  const auto result = [&](const Backend& backend) {
    return run_graph(backend, file, {.disabled_passes = SERRATE_PASS_ALL}, {x});
  };
  const linear_tests::OwnContext cpu({"cpu"});
  for (const Backend& backend : backends()) CHECK(is_close(result(backend), result(cpu), 0));
}

// Only a model's weights are known to be constant, which the widest blocks for few rows need.
void check_constant_weight(Random& random, int32_t dtype) {
  using namespace linear_tests;
  const bool is_quantized = dtype_bytes(dtype) == 1;
  const int32_t compute_type = is_quantized ? kFloat16 : dtype;
  const int64_t depth = dtype == kFloat8 ? 528 : 48;  // A model leaves depths below 512 out of FP8.
  // Over twice as many blocks of 8 by 16 as 132 multiprocessors.
  Product product = random_product(random, {13, depth, 2120}, compute_type, compute_type);
  const Array x = converted(product.x, kFloat32), exact = reference(product).exact;
  OnnxWriter onnx;
  const std::string file = onnx.finish({linear_node(onnx, matrix_input(onnx, "x", x), product)});
  if (is_quantized) {
    const Quantized rows = quantized(product.x, {}, dtype), weight = quantized(product.weight, {}, dtype);
    product = {rows.values, weight.values, compute_type, product.bias, rows.scale, weight.scale};
  }
  const serrate_model_options options{
      .dtype = compute_type, .int8_linears = dtype == kInt8, .fp8_linears = dtype == kFloat8};
  INFO(std::string(dtype_name(dtype)));
  CHECK(is_accurate(run_graph(gpu_backends().front(), file, options, {x}), exact, reference(product).plain));
}

Array multiply_in(norm_tests::Precision precision, const linear_tests::Product& product) {
  const linear_tests::Expected expected = reference(product);
  return precision == norm_tests::Precision::kExact ? expected.exact : expected.plain;
}

// A product, a residual and a norm, which Hopper fuses unless the norm's result is the graph's.
struct NormalizedProduct {
  int32_t dtype;
  // In float16 any residual makes the sum float32; in bfloat16 only one of integers does.
  int32_t residual_dtype = SERRATE_DTYPE_NONE;
  // The norm is read by a product, and so is stored in `dtype`. Otherwise it keeps the sum's type, and is negated.
  bool is_projected = false;
};

void check_normalized_product(Random& random, int64_t rows, int64_t depth, const NormalizedProduct& c) {
  using linear_tests::Product;
  using norm_tests::Precision;
  constexpr int64_t kWidth = 64;
  const Product first = linear_tests::random_product(random, {rows, depth, kWidth}, c.dtype, c.dtype);
  Product last = linear_tests::random_product(random, {0, kWidth, kWidth}, c.dtype, c.dtype);
  norm_tests::Inputs norm;
  norm.scale = random.normals(c.dtype, {kWidth}, 0.1, 1);
  norm.bias = random.normals(c.dtype, {kWidth}, 0.1);

  OnnxWriter onnx;
  std::vector inputs{converted(first.x, kFloat32)};
  std::string y = linear_node(onnx, matrix_input(onnx, "x", inputs[0]), first);
  if (c.residual_dtype != SERRATE_DTYPE_NONE) {
    norm.residual = random.integers(c.dtype, {rows, kWidth}, -2, 2);
    inputs.push_back(converted(norm.residual, c.residual_dtype));
    // As the second term, the cast would run between the product and the norm, and keep them apart.
    y = onnx.node("Add", {onnx.node("Cast", {matrix_input(onnx, "residual", inputs[1])}, "to", {1}), y});
  }
  y = onnx.node("LayerNormalization",
                {y, onnx.constant(converted(norm.scale, kFloat32)), onnx.constant(converted(norm.bias, kFloat32))});
  const std::string file = onnx.finish({c.is_projected ? linear_node(onnx, y, last) : onnx.node("Neg", {y})});

  const auto wanted = [&](Precision precision) {
    norm.x = multiply_in(precision, first);
    last.x = reference_norm(norm, precision).out;
    if (c.is_projected) return multiply_in(precision, last);
    for (double& value : last.x.values) value = -value;
    return last.x;
  };
  INFO(std::string(dtype_name(c.dtype)), ", residual ", std::string(dtype_name(c.residual_dtype)), ", depth ", depth);
  const Array found = run_graph(gpu_backends().front(), file, {.dtype = c.dtype}, inputs);
  CHECK(is_accurate(found, wanted(Precision::kExact), wanted(Precision::kPlain)));
}

// Two heads of 128 between two products. The second head lies in two of a chain's tiles.
void check_normalized_heads(Random& random, int32_t dtype) {
  using norm_tests::Precision;
  constexpr int64_t kRows = 4097, kSize = 128;
  const linear_tests::Product first = linear_tests::random_product(random, {kRows, 16, 2 * kSize}, dtype, dtype);
  linear_tests::Product last = linear_tests::random_product(random, {0, 2 * kSize, 64}, dtype, dtype);
  norm_tests::Inputs norm;
  norm.is_rms = true;
  norm.scale = random.normals(dtype, {kSize}, 0.1, 1);

  OnnxWriter onnx;
  const Array x = converted(first.x, kFloat32);
  const auto reshaped = [&](const std::string& value, const Sizes& shape) {
    return onnx.node("Reshape", {value, onnx.constant(vector_of(kInt64, shape))});
  };
  std::string y = reshaped(linear_node(onnx, matrix_input(onnx, "x", x), first), {kRows, 2, kSize});
  y = onnx.node("SimplifiedLayerNormalization", {y, onnx.constant(converted(norm.scale, kFloat32))});
  const std::string file = onnx.finish({linear_node(onnx, reshaped(y, {kRows, 2 * kSize}), last)});

  const auto wanted = [&](Precision precision) {
    norm.x = multiply_in(precision, first);
    norm.x.shape = {2 * kRows, kSize};
    last.x = reference_norm(norm, precision).out;
    last.x.shape = {kRows, 2 * kSize};
    return multiply_in(precision, last);
  };
  const Array found = run_graph(gpu_backends().front(), file, {.dtype = dtype}, {x});
  CHECK(is_accurate(found, wanted(Precision::kExact), wanted(Precision::kPlain)));
}

}  // namespace

TEST_SUITE("robustness/kernels" * needs_gpu()) {
  TEST_CASE("attention: float16 and narrow heads") { check_forward(kFloat16, {32, 64, 96}); }
  TEST_CASE("attention: float16 and wide heads") { check_forward(kFloat16, {128, 256}); }
  TEST_CASE("attention: bfloat16 and narrow heads") { check_forward(kBFloat16, {32, 64, 96}); }
  TEST_CASE("attention: bfloat16 and wide heads") { check_forward(kBFloat16, {128, 256}); }

  TEST_CASE("attention: options in float16 and narrow heads") {
    for (const int64_t dim : {32, 64, 96}) check_options(kFloat16, dim);
  }
  TEST_CASE("attention: options in float16 and heads of 128") { check_options(kFloat16, 128); }
  TEST_CASE("attention: options in float16 and heads of 256") { check_options(kFloat16, 256); }
  TEST_CASE("attention: options in bfloat16 and narrow heads") {
    for (const int64_t dim : {32, 64, 96}) check_options(kBFloat16, dim);
  }
  TEST_CASE("attention: options in bfloat16 and heads of 128") { check_options(kBFloat16, 128); }
  TEST_CASE("attention: options in bfloat16 and heads of 256") { check_options(kBFloat16, 256); }

  TEST_CASE("attention: the ranges of masks and spare offsets") {
    const auto banded = attention_tests::banded_cases();
    for (const size_t index : {0, 3, 10}) {
      check(banded[index]);
      attention_tests::check_backward(banded[index], {.term_gradients = false});
    }
    for (const int32_t dtype : kHalfTypes) {
      for (attention_tests::Case c :
           {attention_tests::spare_offsets_cases()[0], attention_tests::spare_offsets_cases()[1]}) {
        c.dtype = dtype;
        check(c);
      }
    }
    attention_tests::check_backward(attention_tests::spare_offsets_cases()[1]);
  }

  TEST_CASE("attention: heads over 256 in float16") { check_wide(kFloat16); }
  TEST_CASE("attention: heads over 256 in bfloat16") { check_wide(kBFloat16); }
  TEST_CASE("attention: heads over 256 in float32") { check_wide(kFloat32); }
  TEST_CASE("attention: FP8 into float16") { check_float8_attention(kFloat16); }
  TEST_CASE("attention: FP8 into float32") { check_float8_attention(kFloat32); }
  TEST_CASE("attention: FP8 into bfloat16") { check_float8_attention(kBFloat16); }

  TEST_CASE("HSTU: float16") { check_hstu(kFloat16); }
  TEST_CASE("HSTU: bfloat16") { check_hstu(kBFloat16); }
  TEST_CASE("HSTU: float32") { check_hstu(kFloat32); }

  TEST_CASE("attention: float32 and odd layouts") {
    check_forward(kFloat32, {32, 64, 96, 128, 256});
    check(mixed(kFloat32, 256, {.batch_invariant = true}));
    check(mixed(kFloat16, 7, {.value_dim = 201, .memory = attention_tests::Memory::kOddGaps}));
    check(mixed(kFloat16, 64, {.q_storage = attention_tests::Storage::kPadded, .left_span = 40, .causal = true}));
    check(mixed(kFloat16, 64, {.bias = {Fill::kNormal, "bhqk"}}));
    check(mixed(kFloat16, 64, {.block_bias = {Fill::kNormal, "he"}, .relative_bias = {Fill::kNormal, "he"}}));
  }

  TEST_CASE("attention: caches") {
    for (const int32_t dtype : kHalfTypes) {
      for (const int64_t dim : {64, 128, 256}) {
        for (const bool float8 : {false, true}) {
          serving_tests::check_cached(
              {.queries = {1, 20}, .keys = {400, 31}, .dtype = dtype, .kv_heads = 1, .dim = dim}, {16, float8});
        }
      }
    }
  }

  TEST_CASE("attention backward: float16") { check_backward(kFloat16); }
  TEST_CASE("attention backward: bfloat16") { check_backward(kBFloat16); }

  TEST_CASE("attention backward: heads of 96") {
    for (const int32_t dtype : kHalfTypes) attention_tests::check_backward(mixed(dtype, 96));
  }

  // The portable kernel takes tall steps, and Hopper's goes round its rings.
  TEST_CASE("attention backward: many steps") {
    for (const int32_t dtype : kHalfTypes) {
      for (const int64_t dim : {64, 128, 256, 320})
        attention_tests::check_backward({.queries = {2050}, .keys = {135}, .dtype = dtype, .heads = 1, .dim = dim});
    }
  }

  TEST_CASE("attention backward: float32 and terms") {
    check_backward(kFloat32);
    attention_tests::check_backward(
        mixed(kFloat16, 64, {.bias = {Fill::kNormal, "1hqk"}, .block_bias = {Fill::kNormal, "e"}}));
    attention_tests::check_backward({.queries = {70}, .keys = {700}, .heads = 1});
  }

  TEST_CASE("jagged: joins") {
    using namespace jagged;
    Random random(1);
    for (const int64_t width : {3, 16}) {
      check(Join(random, kBFloat16, width, batch_of({5, 0, 37}, 1, 2), batch_of({2, 3, 0}), 1));
    }
  }

  TEST_CASE("jagged: 16-bit rows") {
    for (const int32_t dtype : kHalfTypes) check_jagged(dtype);
  }

  TEST_CASE("jagged: wide types and copies") {
    for (const int32_t dtype : {kFloat32, kFloat64}) check_jagged(dtype);
    Random random(3);
    const jagged::Batch batch = jagged::batch_of({1, 2});
    check(jagged::to_padded(random.integers(kInt8, {3, 3}, 0, 9), batch, 2), batch);
    // Enough indices that their sort has several passes.
    const Array indices = random.integers(kInt32, {5000}, 0, 1);
    check(jagged::select_backward(random.integers(kFloat32, {10000, 1}, 0, 9), indices, {}, batch), batch);
    for (const Backend& backend : backends()) {
      const DeviceTensor ones = input(backend, filled(kInt32, {9000}, 1)),
                         mask = input(backend, filled(kBool, {2, 3}, 1));
      const DeviceTensor offsets = output(backend, kInt32, {9001}), counts = output(backend, kInt32, {3});
      must(run(backend, serrate_lengths_to_offsets_workspace_size, serrate_lengths_to_offsets,
               serrate_lengths_to_offsets_args{sizeof(serrate_lengths_to_offsets_args), ones, offsets}));
      must(run(backend, serrate_mask_to_offsets_workspace_size, serrate_mask_to_offsets,
               serrate_mask_to_offsets_args{sizeof(serrate_mask_to_offsets_args), mask, counts}));
      CHECK(offsets.read()[9000] + counts.read()[2] == 9006);
    }
  }

  TEST_CASE("jagged: products and split segments") {
    for (const int32_t dtype : kHalfTypes) check_products(dtype);
    Random random(4);
    // Two rows of tiles, whose blocks work in pairs.
    const jagged::Batch few = jagged::batch_of({300, 70});
    const Array wide = random.normals(kFloat16, {few.rows, 136});
    check(jagged::jagged_jagged(wide, wide, few), few);
    const jagged::Batch batch = jagged::batch_of({1500, 3});
    for (const int32_t dtype : jagged::kAllFloatTypes) {
      const Array x = random.integers(dtype, {batch.rows, 8}, -3, 3);
      check(jagged::jagged_jagged(x, x, batch), batch);
      if (dtype == kFloat32) check(jagged::softmax(x), batch);
    }
  }

  TEST_CASE("norms: 16-bit rows") {
    for (const int32_t dtype : kHalfTypes) {
      check_norms(dtype);
      // Two sizes of heads, and a width that fills three packets of each lane.
      for (const int64_t width : {128, 256, 384}) norm_tests::check_forward({dtype, {5, width}});
    }
  }

  TEST_CASE("norms: wide types and rounding") {
    for (const int32_t dtype : {kFloat32, kFloat64}) check_norms(dtype);
    for (const int32_t dtype : {kFloat32, kFloat16, kBFloat16, kFloat64, kInt32, kInt64}) {
      for (const Backend& backend : backends()) {
        const DeviceTensor x = input(backend, filled(dtype, {35}, 26));
        must(run(backend, serrate_round_workspace_size, serrate_round,
                 serrate_round_args{sizeof(serrate_round_args), x, x, -1}));
        CHECK(same_bits(x.read(), filled(dtype, {35}, 30)));
      }
    }
  }

  TEST_CASE("dense products: every tiling") {
    using namespace linear_tests;
    Random random(5);
    for (const int32_t dtype : {kInt8, kFloat8, kFloat16, kBFloat16}) {
      const int32_t out_dtype = dtype_bytes(dtype) == 1 ? kFloat16 : dtype;
      const Product product = random_product(random, {136, 144, 72}, dtype, out_dtype);
      const Expected expected = reference(product);
      // Only int8 is tuned, since cuBLASLt's 16-bit kernels do not run under racecheck.
      Forcer forcer(gpu_backends().front(), random_product(random, {136, 144, 72}, kInt8, out_dtype));
      forcer.retype("int8", dtype_name(dtype));
      const Placed placed(forcer.backend, product);
      for (const std::string& choice : every_kernel()) {
        if (choice.ends_with("cluster=1 lead=3") || choice.ends_with("cluster=2 lead=0")) continue;
        if (dtype != kInt8 && choice == "kernel=cublaslt_first") continue;
        forcer.force(choice);
        placed.out.poison();
        CHECK(is_right(placed, expected));
      }
    }
  }

  TEST_CASE("dense products: few rows and conversions") {
    using namespace linear_tests;
    Random random(6);
    for (const int32_t dtype : {kInt8, kFloat8, kFloat16, kBFloat16, kFloat32}) {
      for (const int64_t rows : {3, 13}) check_everywhere(activated_product(random, rows, dtype));
    }
    for (const int32_t dtype : {kInt8, kFloat8, kFloat32}) check_many_rows(random, dtype);
    check_everywhere(random_product(random, {2, 131088, 3}, kInt8, kInt32));
    for (const int32_t dtype : kFloatTypes) {
      for (const int32_t out_dtype : {kInt8, kFloat8}) {
        for (const int64_t width : {40, 64}) check_quantize(random.normals(dtype, {3, width}), {}, {}, out_dtype);
      }
    }
    for (const int32_t dtype : {kInt8, kFloat8, kInt32}) {
      check_dequantize(random.integers(dtype, {3, 40}, -9, 9), filled(kFloat32, {}, 0.5), {}, kFloat16, {});
    }
  }

  TEST_CASE("dense products: few rows and many columns") {
    Random random(8);
    for (const int32_t dtype : {kInt8, kFloat8, kFloat16, kBFloat16}) {
      // More blocks of 8 by 16 than 132 multiprocessors.
      check_everywhere(activated_product(random, 13, dtype, 1064));
      check_constant_weight(random, dtype);
    }
  }

  TEST_CASE("dense products: 16-bit cuBLASLt and the tuner") {
    using namespace linear_tests;
    Random random(6);
    for (const int32_t dtype : kHalfTypes) check_many_rows(random, dtype);
    // The portable kernel has one block for this, so cuBLASLt wins, and the tuner checks its result.
    const serrate_tune_args args = args_for(random_product(random, {128, 4096, 128}, kInt8, kInt32), 1e-9);
    CHECK(succeeds(serrate_tune(OwnContext(gpu_backends().back()).context, &args, nullptr)));
  }

  TEST_CASE("blocks and appends") {
    for (const int32_t dtype : kFloatTypes) {
      block_tests::check({.dtype = dtype, .width = 32, .inner_rate = 0.3, .is_gated = true, .activation = 1});
    }
    // float32, because a 16-bit product stores by TMA, which initcheck does not see.
    block_tests::check_with_cache({.is_attention = true, .dtype = kFloat32, .pre_norm = true, .has_biases = false}, 16);
    serving_tests::check_append({.format = {16, true}, .pairs = 32});
    serving_tests::check_append({.dim = 13, .pairs = 5});
    for (const int64_t dim : {5, 16}) {
      for (const Backend& backend : backends()) {
        const DeviceTensor part = input(backend, filled(kFloat16, {3, 2, dim}, 2));
        const DeviceTensor lse = input(backend, filled(kFloat32, {2, 3})), out = output(backend, kFloat16, {3, 2, dim});
        const serrate_merge_attention_args args{sizeof args, part, lse, part, lse, out};
        must(run(backend, serrate_merge_attention_workspace_size, serrate_merge_attention, args));
        CHECK(same_bits(out.read(), part.read()));
      }
    }
  }

  TEST_CASE("models") {
    Random random(7);
    for (const int32_t dtype : {kFloat32, kFloat64, kInt64}) {
      for (const int64_t width : {7, 40}) {
        check_graph(random.integers(dtype, {5, width}, -4, 4), [&](OnnxWriter& onnx, const std::string& x) {
          std::string y = onnx.node("Gather", {onnx.node("Add", {x, x}), onnx.constant(vector_of(kInt64, {4, 0, 4}))});
          const std::string axis = onnx.constant(vector_of(kInt64, {1}));
          y = onnx.node("Unsqueeze", {y, axis});
          if (dtype != kInt64) y = onnx.node("MatMul", {y, onnx.node("Transpose", {y}, "perm", {0, 2, 1})});
          return onnx.node("ReduceSum", {y, onnx.constant(vector_of(kInt64, {2}))});
        });
      }
    }
    const Backend backend = gpu_backends().front();
    robustness::Sentences sentences(random, {3, 400});
    for (int64_t token = 0; token < sentences.mask.size(); ++token) sentences.mask[token] = token % 37 == 0 ? 1 : 0;
    CHECK(encodes(backend, robustness::make_encoder(backend), sentences));
    // So few rows that no product is stored by TMA, which initcheck does not see.
    const robustness::Model narrow = robustness::make_encoder(backend, {.dtype = kFloat16, .zero_padding = 1});
    CHECK(encodes(backend, narrow, robustness::Sentences(random, {1, 12}), 2e-2));
  }

  // With more than 16 rows the parts would be stored by TMA, which initcheck does not see.
  TEST_CASE("models: norms that add up a product's parts") {
    Random random(9);
    for (const int64_t depth : {40, 1032, 2056}) {  // One, two and four parts.
      for (const NormalizedProduct& c : {NormalizedProduct{kFloat16},
                                         {kFloat16, kFloat32},
                                         {kFloat16, kFloat32, true},
                                         {kBFloat16, kFloat32},
                                         {kBFloat16, kInt32, true}}) {
        check_normalized_product(random, 7, depth, c);
      }
    }
  }

  TEST_CASE("models: a chain with norms of heads") {
    Random random(11);
    for (const int32_t dtype : kHalfTypes) check_normalized_heads(random, dtype);
  }

  TEST_CASE("models: a chain with a norm") {
    Random random(10);
    // The fewest rows that take a chain.
    for (const int32_t dtype : kHalfTypes) check_normalized_product(random, 4097, 16, {dtype, kFloat32});
  }
}
