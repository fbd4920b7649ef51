#include "linear/forcer.hpp"

using namespace linear_tests;

TEST_SUITE("linear/tuning") {
  TEST_CASE("bad arguments are refused, and the CPU has nothing to tune") {
    const OwnContext cpu(Backend{"cpu"});
    const auto tune = [&](auto change) {
      serrate_tune_args args{sizeof args, 4, 16, 16, kInt8, 0, 0, 0, 0, 0, 0};
      change(args);
      return Outcome(serrate_tune(cpu.context, &args, nullptr));
    };
    constexpr int32_t kInvalid = SERRATE_ERROR_INVALID_ARGUMENT;
    CHECK(fails_with(tune([](auto&) {}), SERRATE_ERROR_UNSUPPORTED, "nothing to tune"));
    CHECK(fails_with(tune([](auto& args) { args.k = 0; }), kInvalid, "m, k and n are 4, 0 and 16"));
    CHECK(fails_with(tune([](auto& args) { args.dtype = kFloat64; }), kInvalid, "float64"));
    CHECK(fails_with(tune([](auto& args) { args.bias_dtype = kFloat32; }), kInvalid, "set out_dtype"));
    CHECK(fails_with(tune([](auto& args) { args.weight_layout = 2; }), kInvalid, "weight_layout is 2"));
    CHECK(fails_with(tune([](auto& args) { args.budget_seconds = kNaN; }), kInvalid, "budget_seconds is nan"));
  }

  TEST_CASE("a tuned product is right throughout its bucket, with the same workspace" * needs_gpu()) {
    Random random(1);
    const std::pair<int32_t, int32_t> types[] = {
        {kInt8, kInt32}, {kInt8, kFloat16}, {kBFloat16, kBFloat16}, {kFloat32, kFloat32}};
    for (const Backend& backend : gpu_backends()) {
      const OwnContext own(backend);
      for (const auto& [dtype, out_dtype] : types) {
        const Product product = random_product(random, {50, 2048, 96}, dtype, out_dtype);
        INFO(backend.name, " ", product.x.dtype, " ", product.out_dtype);
        const Placed placed(own, product);
        const int64_t bytes = placed.workspace_bytes();
        const serrate_tune_args args = args_for(product, 0.1);
        serrate_tune_result result{};
        result.struct_size = sizeof result;
        must(serrate_tune(own.context, &args, &result));
        INFO(std::string(result.choice));
        CHECK(result.candidates > 1);
        CHECK(result.tuned_microseconds > 0);
        CHECK(result.tuned_microseconds <= result.untuned_microseconds);
        CHECK((result.cublaslt_microseconds > 0) == (dtype != kInt8 || out_dtype == kInt32));
        CHECK(placed.workspace_bytes() == bytes);
        for (const int64_t m : {33, 50, 64}) {
          const Product other = random_product(random, {m, 2048, 96}, dtype, out_dtype);
          CHECK(is_right(Placed(own, other).result(), reference(other)));
        }
      }
    }
  }

  TEST_CASE("every kernel and tiling is right" * needs_gpu()) {
    Random random(2);
    // Several tiles for each block; an odd count of row tiles; partial tiles; an output that TMA cannot address.
    const Product products[] = {
        random_product(random, {4200, 32, 1096}, kInt8, kBFloat16, SERRATE_ACTIVATION_RELU),
        random_product(random, {300, 1552, 292}, kInt8, kInt32),
        random_product(random, {1100, 208, 832}, kInt8, kFloat16),
        random_product(random, {700, 136, 448}, kFloat16, kFloat16, SERRATE_ACTIVATION_GELU),
        random_product(random, {129, 72, 64}, kBFloat16, kBFloat16, SERRATE_ACTIVATION_GELU_TANH),
        random_product(random, {100, 784, 331}, kInt8, kFloat32),
        random_product(random, {21, 840, 275}, kFloat16, kFloat16, SERRATE_ACTIVATION_SILU),
        random_product(random, {270, 520, 328}, kBFloat16, kBFloat16, SERRATE_ACTIVATION_GELU)};
    for (const Product& product : products) {
      const Expected expected = reference(product);
      for (const Backend& backend : gpu_backends()) {
        Forcer forcer(backend, product);
        const Placed placed(forcer.backend, product);
        for (const std::string& choice : every_kernel()) {
          const bool is_large = expected.exact.size() > 1000000;
          if ((backend.name != "hopper" && (choice.starts_with("kernel=wgmma") || choice == "kernel=ping_pong")) ||
              (is_large && !choice.ends_with("cluster=2 lead=0")))
            continue;
          INFO(backend.name, " ", list_text(product.x.shape), " ", choice);
          forcer.force(choice);
          placed.out.poison();
          CHECK(is_right(placed.result(), expected));
        }
      }
    }
  }

  TEST_CASE("NaN passes through ReLU in the tuned choice and in every kernel" * needs_gpu()) {
    Random random(4);
    for (const int32_t dtype : kFloatTypes) {
      for (const Shape shape : {Shape{700, 34, 36}, Shape{100, 64, 72}, Shape{130, 64, 128}}) {
        Product product = random_product(random, shape, dtype, dtype, SERRATE_ACTIVATION_RELU);
        product.x[7 * shape.k + 5] = product.bias[3] = kNaN;
        const Expected expected = reference(product);
        Forcer forcer(gpu_backends().front(), product);
        const Placed placed(forcer.backend, product);
        CHECK(is_right(placed.result(), expected));
        for (const std::string& choice : every_kernel()) {
          INFO(dtype, " ", shape.m, " ", choice);
          forcer.force(choice);
          placed.out.poison();
          CHECK(is_right(placed.result(), expected));
        }
      }
    }
  }

  TEST_CASE("the table decides the kernel, and a choice that cannot run is passed over" * needs_gpu()) {
    Random random(3);
    // cuBLASLt rounds to bfloat16 before this activation, and our kernels do not, so the bits tell them apart.
    const Product product = random_product(random, {12, 256, 128}, kBFloat16, kBFloat16, SERRATE_ACTIVATION_GELU);
    for (const Backend& backend : gpu_backends()) {
      const Array untuned = Placed(backend, product).result();
      Forcer forcer(backend, product);
      const Placed placed(forcer.backend, product);
      forcer.force("kernel=cublaslt_first");
      CHECK_FALSE(same_bits(placed.result(), untuned));
      for (const char* choice :
           {"kernel=mma", "kernel=future", "kernel=wgmma", "kernel=wgmma rows=7 columns=9 cluster=1 lead=0",
            ("kernel=cublaslt algorithm=9999 tile=1 split_k=1 reduction=0 swizzle=0 custom=0 stages=0 "
             "inner_shape=0 cluster_shape=0")}) {
        INFO(std::string(choice));
        forcer.force(choice);
        CHECK(same_bits(placed.result(), untuned));
      }
    }
  }

  TEST_CASE("SERRATE_TUNING_FILE is read before the first product" * needs_gpu()) {
    const Folder folder;
    const OwnContext own(gpu_backends()[0]);
    const serrate_matmul_int8_args args{sizeof args, shape_only(kInt8, {2, 8}), shape_only(kInt8, {8, 4}),
                                        shape_only(kInt32, {2, 4})};
    int64_t bytes = 0;
    setenv("SERRATE_TUNING_FILE", folder.write("file", "serrate-tuning 1\nnonsense\n").c_str(), 1);
    CHECK(fails_with(serrate_matmul_int8_workspace_size(own.context, &args, &bytes), SERRATE_ERROR_FILE, "line 2"));
    std::filesystem::remove(folder.path("file"));
    CHECK(succeeds(serrate_matmul_int8_workspace_size(own.context, &args, &bytes)));
    unsetenv("SERRATE_TUNING_FILE");
  }
}
