// What every operation asks of a serrate_tensor.
#include <set>

#include "core/sample_call.hpp"

using namespace harness;

namespace {

using Args = serrate_attention_args;

void refuses(int32_t code, const char* message, void (*spoil)(Args&)) {
  for (const Backend& backend : backends()) {
    CAPTURE(backend.name);
    SampleCall call(backend);
    spoil(call.args);
    CHECK(fails_with(call.run(), code, message));
  }
}

// A [3, 2, 2] view of float32 memory, with its first element and outer strides at random.
serrate_tensor random_view(const DeviceTensor& memory, Random& random) {
  serrate_tensor view = shape_only(kFloat32, {3, 2, 2});
  view.address = memory.raw().address + 4 * random.integer(0, 24);
  view.strides[0] = random.pick({0, 2, 3, 4, 8, 8, 12, 16});
  view.strides[1] = random.pick({0, 1, 2, 2, 4, 6, 24});
  return view;
}

std::set<int64_t> addresses_of(const serrate_tensor& view) {
  std::set<int64_t> addresses;
  for (int64_t i = 0; i < 12; ++i) {
    addresses.insert(view.address + 4 * (i / 4 * view.strides[0] + i / 2 % 2 * view.strides[1] + i % 2));
  }
  return addresses;
}

}  // namespace

TEST_SUITE("core/tensors") {
  TEST_CASE("serrate_dense_tensor is row-major") {
    const int64_t shape[] = {2, 3, 5};
    const serrate_tensor tensor = serrate_dense_tensor(shape, kInt8, 3, shape);
    CHECK(tensor.address == reinterpret_cast<intptr_t>(shape));
    CHECK(list_text({tensor.shape, tensor.shape + 4}) == "[2, 3, 5, 0]");
    CHECK(list_text({tensor.strides, tensor.strides + 4}) == "[15, 5, 1, 0]");
  }

  TEST_CASE("a malformed tensor is refused by name") {
    refuses(kInvalid, "k has dtype 99", [](Args& a) { a.k.dtype = 99; });
    refuses(kInvalid, "k has dtype -1", [](Args& a) { a.k.dtype = -1; });
    refuses(kInvalid, "q has rank 9", [](Args& a) { a.q.rank = 9; });
    refuses(kInvalid, "q has rank -1", [](Args& a) { a.q.rank = -1; });
    refuses(kInvalid, "v has size -2 on axis 0", [](Args& a) { a.v.shape[0] = -2; });
    refuses(SERRATE_ERROR_UNSUPPORTED, "v has stride -2 on axis 0", [](Args& a) { a.v.strides[0] = -2; });
    refuses(kInvalid, "float32 needs a multiple of 4", [](Args& a) { a.v.address += 2; });
    refuses(kInvalid, "v has 4 elements and a null address", [](Args& a) { a.v.address = 0; });
    refuses(kInvalid, "no memory of a process", [](Args& a) { a.v.address = -4; });
    refuses(kInvalid, "fewer than 2^56 elements", [](Args& a) { a.q.strides[0] = INT64_MAX; });
    refuses(kInvalid, "fewer than 2^56 elements", [](Args& a) { a.q.shape[0] = a.q.shape[1] = int64_t{1} << 32; });
  }

  TEST_CASE("what does not count is ignored: an absent tensor's fields, unused axes, the stride of a single entry") {
    for (const Backend& backend : backends()) {
      SampleCall call(backend);
      call.args.bias = {-1, SERRATE_DTYPE_NONE, 9, 9, 99, {-1}, {-1}};
      call.args.q.shape[3] = call.args.q.strides[3] = -1;
      call.args.v.strides[1] = -12345;
      call.args.out.strides[1] = INT64_MAX;
      CHECK(succeeds(call.run()));
      CHECK(call.gave_the_mean());
    }
  }

  TEST_CASE("a tensor may name its context's device, and no other") {
    for (const Backend& backend : backends()) {
      SampleCall call(backend);
      call.args.q.device_type = backend.is_gpu ? SERRATE_DEVICE_CUDA : SERRATE_DEVICE_CPU;
      CHECK(succeeds(call.run()));
      call.args.q.device_type = backend.is_gpu ? SERRATE_DEVICE_CPU : SERRATE_DEVICE_CUDA;
      CHECK(fails_with(call.run(), kInvalid, backend.is_gpu ? "q is on the CPU" : "q is on CUDA device 0"));
      call.args.q.device_type = SERRATE_DEVICE_CUDA;
      call.args.q.device_index = 1;
      CHECK(fails_with(call.run(), kInvalid, "q is on CUDA device 1"));
    }
  }

  TEST_CASE("an output must have memory of its own") {
    refuses(kInvalid, "out overlaps q", [](Args& a) { a.out = a.q; });
    refuses(kInvalid, "out overlaps v", [](Args& a) { a.out.address = a.v.address + 12; });
    refuses(kInvalid, "out overlaps lse", [](Args& a) { a.lse = {a.out.address, kFloat32, 0, 0, 2, {1, 2}, {2, 1}}; });
    refuses(kInvalid, "status overlaps", [](Args& a) { a.status = {a.v.address, kInt64, 0, 0, 1, {4}, {1}}; });
    refuses(kInvalid, "out has strides that may put two elements at one address",
            [](Args& a) { a.out.strides[0] = 1; });
  }

  TEST_CASE("an output may lie right beside an input, or between its rows") {
    for (const Backend& backend : backends()) {
      SampleCall call(backend);
      const DeviceTensor stacked = input(backend, {kFloat32, {4, 1, 2}, {1, 2, 5, 4, 0, 0, 0, 0}});
      call.args.v = slice(stacked, 0, 0, 2);
      call.args.out = slice(stacked, 0, 2, 4);
      CHECK(succeeds(call.run()));
      CHECK(is_close(stacked.read(), {kFloat32, {4, 1, 2}, {1, 2, 5, 4, 3, 3, 3, 3}}, 1e-6));

      const DeviceTensor woven = input(backend, {kFloat32, {2, 1, 4}, {1, 2, 0, 0, 5, 4, 0, 0}});
      call.args.v = slice(woven, 2, 0, 2);
      call.args.out = slice(woven, 2, 2, 4);
      CHECK(succeeds(call.run()));
      CHECK(is_close(woven.read(), {kFloat32, {2, 1, 4}, {1, 2, 3, 3, 5, 4, 3, 3}}, 1e-6));
    }
  }

  TEST_CASE("no views that share an element with the output are ever accepted") {
    SampleCall call(backends().front());
    const DeviceTensor memory = input(call.backend, filled(kFloat32, {100}));
    Random random(1);
    int accepted = 0;
    for (int trial = 0; trial < 4000; ++trial) {
      call.args.q = call.args.k = call.args.v = random_view(memory, random);
      call.args.out = random_view(memory, random);
      if (call.run().code != SERRATE_OK) continue;
      ++accepted;
      std::set<int64_t> addresses = addresses_of(call.args.q);
      const size_t inputs = addresses.size();
      addresses.merge(addresses_of(call.args.out));
      CAPTURE(trial);
      CHECK(addresses.size() == inputs + 12);
    }
    CHECK(accepted > 100);
  }
}
