#include "norm/case.hpp"

namespace norm_tests {
namespace {

serrate_norm_args valid_args() {
  return {.struct_size = sizeof(serrate_norm_args),
          .x = shape_only(kFloat16, {2, 3, 8}),
          .out = shape_only(kFloat16, {2, 3, 8})};
}

template <class Change>
Verdict refuses(const char* part, Change change, int32_t code = SERRATE_ERROR_INVALID_ARGUMENT) {
  serrate_norm_args args = valid_args();
  change(args);
  int64_t bytes = 0;
  return fails_with(serrate_norm_workspace_size(backends().front().context, &args, &bytes), code, part);
}

}  // namespace

TEST_SUITE("norm/arguments") {
  TEST_CASE("a wrong tensor is named") {
    CHECK(refuses("x is int32", [](auto& args) { args.x.dtype = kInt32; }));
    CHECK(refuses("x has shape []", [](auto& args) { args.x.rank = 0; }));
    CHECK(refuses("must not be empty", [](auto& args) { args.x.shape[2] = 0; }));
    CHECK(refuses("out is absent", [](auto& args) { args.out = {}; }));
    CHECK(refuses("out is float32", [](auto& args) { args.out.dtype = kFloat32; }));
    CHECK(refuses("residual has shape [3, 8]", [](auto& args) { args.residual = shape_only(kFloat16, {3, 8}); }));
    CHECK(refuses("scale has shape [7]", [](auto& args) { args.scale = shape_only(kFloat16, {7}); }));
    CHECK(refuses("bias is bfloat16", [](auto& args) { args.bias = shape_only(kBFloat16, {8}); }));
    CHECK(refuses("mean has shape [6]", [](auto& args) { args.mean = shape_only(kFloat32, {6}); }));
    CHECK(refuses("variance is float16", [](auto& args) { args.variance = shape_only(kFloat16, {2, 3}); }));
    CHECK(refuses("go together", [](auto& args) { args.out.dtype = kInt8; }));
    CHECK(refuses("go together", [](auto& args) { args.out_scale = shape_only(kFloat32, {2, 3}); }));
    CHECK(refuses("dropout_state has shape [1]", [](auto& args) { args.dropout_state = shape_only(kInt64, {1}); }));
  }

  TEST_CASE("a wrong option is named") {
    CHECK(refuses("norm_rank is 4", [](auto& args) { args.norm_rank = 4; }));
    CHECK(refuses("norm_rank is -1", [](auto& args) { args.norm_rank = -1; }));
    CHECK(refuses("kind is 2", [](auto& args) { args.kind = 2; }));
    CHECK(refuses("epsilon is -1", [](auto& args) { args.epsilon = -1; }));
    CHECK(refuses("epsilon is nan", [](auto& args) { args.epsilon = kNaN; }));
    CHECK(refuses("dropout_rate is 1.5", [](auto& args) { args.dropout_rate = 1.5; }));
    CHECK(refuses("dropout_mode is 2", [](auto& args) { args.dropout_mode = 2; }));
  }

  TEST_CASE("a row with gaps is refused") {
    CHECK(refuses(
        "x has stride 2", [](auto& args) { args.x.strides[2] = 2; }, SERRATE_ERROR_UNSUPPORTED));
    const auto spread = [](auto& args) {
      args.norm_rank = 2;
      args.x.strides[1] = 9;
    };
    CHECK(refuses("x has gaps within its last 2 axes", spread, SERRATE_ERROR_UNSUPPORTED));
  }

  TEST_CASE("an output may not straddle an input") {
    const Backend& backend = backends().front();
    const DeviceTensor rows = output(backend, kFloat32, {5, 8});
    const serrate_norm_args args{.struct_size = sizeof args, .x = slice(rows, 0, 0, 4), .out = slice(rows, 0, 1, 5)};
    CHECK(fails_with(run_norm(backend, args), SERRATE_ERROR_INVALID_ARGUMENT, "out overlaps x"));
  }

  TEST_CASE("LayerNorm's backward pass needs both statistics") {
    const serrate_tensor rows = shape_only(kFloat32, {5, 8});
    serrate_norm_backward_args args{.struct_size = sizeof args, .grad_out = rows, .x = rows, .grad_x = rows};
    CHECK(fails_with(run_backward(backends().front(), args), SERRATE_ERROR_INVALID_ARGUMENT, "mean is absent"));
    args.kind = SERRATE_NORM_RMS;
    CHECK(fails_with(run_backward(backends().front(), args), SERRATE_ERROR_INVALID_ARGUMENT, "variance is absent"));
  }
}

}  // namespace norm_tests
