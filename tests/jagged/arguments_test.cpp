#include "jagged/operations.hpp"

namespace jagged {
namespace {

constexpr int32_t kInvalid = SERRATE_ERROR_INVALID_ARGUMENT;

void check_refused(const Operation& operation, const Batch& batch, int32_t code, const char* message,
                   const std::function<void(Tensors&)>& change = nullptr) {
  for (const Backend& backend : backends()) {
    Tensors tensors = place(backend, operation, batch);
    if (change) change(tensors);
    CHECK(fails_with(call(backend, operation, tensors), code, message));
  }
}

TEST_SUITE("jagged/arguments") {
  TEST_CASE("a refusal names the argument, the value found and the rule") {
    const Batch batch = batch_of({2, 3});
    const Array x = filled(kFloat32, {5, 4});
    const Array padded = filled(kFloat32, {2, 3, 4});
    const auto of = [](const Sizes& shape) { return filled(kFloat32, shape); };
    check_refused(jagged_jagged(x, of({6, 4}), batch), batch, kInvalid,
                  "y has shape [6, 4]; it must be [rows, n] = [5, 4]");
    check_refused(jagged_jagged(x, converted(x, kFloat16), batch), batch, kInvalid, "y is float16; it must be float32");
    check_refused(jagged_dense(x, of({3, 4, 2})), batch, kInvalid, "it must be [batch, k, n] = [2, 4, 2]");
    check_refused(jagged_dense(x, of({2, 4, 2}), of({3})), batch, kInvalid, "bias has shape [3]");
    check_refused(square_jagged(x, x, false), batch, kInvalid, "blocks has shape [5, 4]");
    check_refused(softmax(converted(x, kInt32)), batch, kInvalid, "values is int32");
    check_refused(softmax(x), batch.cut_to(-2), kInvalid, "max_length is -2");
    check_refused(softmax(x), {{}, 5}, kInvalid, "offsets is empty");
    check_refused(softmax(x), batch, kInvalid, "offsets is absent", [](Tensors& t) { t.offsets = {}; });
    check_refused(reduce(x, 3, batch), batch, kInvalid, "reduction is 3");
    check_refused(reduce_backward(x, x, SERRATE_REDUCE_SUM), batch, kInvalid, "grad_out has 5 rows; it must have 2");
    check_refused(reduce_backward(of({2, 4}), x, SERRATE_REDUCE_MAX), batch, kInvalid, "values is absent",
                  [](Tensors& t) { t.in[1] = {}; });
    check_refused(to_padded(converted(x, kUInt8), batch, 3, -1), batch, kInvalid, "padding_value is -1, which uint8");
    check_refused(to_padded(converted(x, kInt64), batch, 3, 0.5), batch, kInvalid, "padding_value is 0.5");
    check_refused(to_jagged(padded, batch, filled(kBool, {2, 4})), batch, kInvalid, "mask has shape [2, 4]");
    check_refused(to_jagged(of({3, 3, 4}), batch), batch, kInvalid, "padded has 3 entries and offsets describes 2");
    check_refused(elementwise(x, of({2, 3, 5}), 0, x.shape), batch, kInvalid, "with the last axes of x");
    check_refused(elementwise(x, padded, 2, x.shape), batch, kInvalid, "operation is 2");
    check_refused(select(x, {}, filled(kInt32, {3}), batch, 5), batch, kInvalid, "starts has shape [3]");
    check_refused(pairwise(x, x, 13), batch, SERRATE_ERROR_UNSUPPORTED, "x has stride 2 on axis 1", [](Tensors& t) {
      t.adjust = [](serrate_tensor tensor) {
        tensor.strides[1] = 2;
        return tensor;
      };
    });
    check_refused(jagged_dense(x, of({2, 4, 4})), batch, kInvalid, "out overlaps x",
                  [](Tensors& t) { t.out = t.in[0]; });
  }

  TEST_CASE("rows may have any number of axes") {
    Random random(1);
    const Batch batch = batch_of({2, 0, 3});
    for (const Sizes& axes : {Sizes{}, Sizes{2, 3}}) {
      const Array flat = random.normals(kFloat32, {5, product(axes)});
      for (const Operation& plain :
           {softmax(flat), to_padded(flat, batch, 2), reduce(flat, SERRATE_REDUCE_MAX, batch)}) {
        Operation shaped = plain;
        for (Sizes* shape : {&shaped.inputs[0].shape, &shaped.out_shape}) {
          shape->pop_back();
          shape->insert(shape->end(), axes.begin(), axes.end());
        }
        for (const Backend& backend : backends()) {
          CHECK(compute(backend, shaped, batch).values == compute(backend, plain, batch).values);
        }
      }
    }
  }

  TEST_CASE("the workspace is at most 5% of the inputs plus 32 MB, and 0.86 MB for each CPU thread beyond 16") {
    const Sizes cases[] = {{8192, 272867, 64, 64}, {256, 212800, 128, 128}, {32, 57945, 2048, 1024},
                           {1, 1000000, 128, 256}, {4, 100, 4096, 4096},    {2000000, 30000000, 8, 8}};
    for (const Sizes& sizes : cases) {
      const int64_t count = sizes[0], rows = sizes[1], m = sizes[2], n = sizes[3];
      for (const int32_t dtype : kAllFloatTypes) {
        const serrate_tensor x = shape_only(dtype, {rows, m});
        const serrate_tensor offsets = shape_only(kInt32, {count + 1});
        const serrate_jagged_jagged_bmm_args summed{.struct_size = sizeof summed,
                                                    .x = x,
                                                    .y = shape_only(dtype, {rows, n}),
                                                    .offsets = offsets,
                                                    .out = shape_only(dtype, {count, m, n})};
        const serrate_jagged_dense_bmm_args applied{
            .struct_size = sizeof applied, .x = x, .y = summed.out, .offsets = offsets, .out = summed.y};
        const serrate_jagged_softmax_args softmax{
            .struct_size = sizeof softmax, .values = x, .offsets = offsets, .out = x};
        const auto check_bound = [&](const Backend& backend, int64_t for_threads) {
          INFO(list_text(sizes), " on ", backend.name);
          int64_t bytes[3];
          must(serrate_jagged_jagged_bmm_workspace_size(backend.context, &summed, &bytes[0]));
          must(serrate_jagged_dense_bmm_workspace_size(backend.context, &applied, &bytes[1]));
          must(serrate_jagged_softmax_workspace_size(backend.context, &softmax, &bytes[2]));
          for (const int64_t size : bytes) CHECK(size <= rows * m * dtype_bytes(dtype) / 20 + 32'000'000 + for_threads);
        };
        for (const Backend& backend : gpu_backends()) check_bound(backend, 0);
        for (const int32_t threads : {16, 256}) {
          const serrate_context_options options{sizeof options, SERRATE_DEVICE_CPU, 0, threads, 0};
          Backend cpu{"cpu"};
          must(serrate_context_create(&options, &cpu.context));
          check_bound(cpu, (threads - 16) * int64_t{860'000});
          serrate_context_destroy(cpu.context);
        }
      }
    }
  }
}

}  // namespace
}  // namespace jagged
