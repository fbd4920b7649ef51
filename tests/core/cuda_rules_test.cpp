// What the library must leave as it found it in a program that uses CUDA itself.
#include "serrate/memory.h"
#include "support/graph.hpp"
#include "support/harness.hpp"

#if SERRATE_WITH_CUDA
#include "support/driver.hpp"

using namespace harness;

TEST_SUITE("core/cuda_rules") {
  TEST_CASE("an entry puts back a driver context of the caller's own" * needs_gpu()) {
    const Backend backend = gpu_backends().front();
    CUcontext own = nullptr;
    CUcontext current = nullptr;
    REQUIRE(driver_entry<decltype(cuCtxCreate)>("cuCtxCreate")(&own, nullptr, 0, 0) == CUDA_SUCCESS);
    CHECK(succeeds(finish(backend)));
    CHECK(driver_entry<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent")(&current) == CUDA_SUCCESS);
    CHECK(current == own);
    CHECK(driver_entry<decltype(cuCtxDestroy)>("cuCtxDestroy")(own) == CUDA_SUCCESS);
  }

  TEST_CASE("waiting for one stream leaves the capture of another whole" * needs_gpu()) {
    const Backend backend = gpu_backends().front();
    const DeviceTensor bytes = output(backend, kInt8, {4});
    void* other = nullptr;
    must(serrate_stream_create(backend.context, &other));
    const Graph graph(backend, [&] {
      must(serrate_fill(backend.context, bytes.data(), 7, 4, backend.stream));
      must(serrate_stream_synchronize(backend.context, other));
    });
    must(graph.replay());
    CHECK(same_bits(bytes.read(), filled(kInt8, {4}, 7)));
    must(serrate_stream_destroy(backend.context, other));
  }
}
#endif
