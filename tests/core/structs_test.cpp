// Callers built against an older or a newer header.
#include <cstddef>
#include <cstring>

#include "core/sample_call.hpp"

using namespace harness;

namespace {

template <class Struct>
struct Newer {
  Struct known;
  int64_t later[2];
};

}  // namespace

TEST_SUITE("core/structs") {
  TEST_CASE("fields past a shorter struct's end are not read") {
    for (const Backend& backend : backends()) {
      SampleCall call(backend);
      constexpr size_t kSize = offsetof(serrate_attention_args, lse);
      std::memset(&call.args.lse, 0xFF, sizeof call.args.lse);
      call.args.softcap = -1;
      call.args.struct_size = kSize;
      CHECK(succeeds(call.run()));
      CHECK(call.gave_the_mean());
    }
  }

  TEST_CASE("a longer struct is accepted only if its tail is zero") {
    for (const Backend& backend : backends()) {
      const SampleCall call(backend);
      Newer<serrate_attention_args> newer{call.args, {}};
      newer.known.struct_size = sizeof newer;
      // Not through run(), which copies only the fields that it knows.
      int64_t bytes = 0;
      must(serrate_attention_workspace_size(backend.context, &newer.known, &bytes));
      const DeviceTensor workspace = workspace_of(backend, bytes);
      const auto attend = [&] {
        return serrate_attention(backend.context, &newer.known, workspace.data(), bytes, backend.stream);
      };
      CHECK(succeeds(attend()));
      CHECK(call.gave_the_mean());
      newer.later[1] = 1;
      CHECK(
          fails_with(attend(), SERRATE_ERROR_UNSUPPORTED, text("args sets a field at byte %zu", sizeof call.args + 8)));
    }
  }

  TEST_CASE("a struct_size that no struct can have is refused") {
    SampleCall call(backends().front());
    for (const int64_t size : {int64_t{0}, int64_t{-8}, int64_t{4}, int64_t{13}, int64_t{1} << 40}) {
      call.args.struct_size = size;
      CHECK(fails_with(call.run(), kInvalid, text("args->struct_size is %ld", size)));
    }
  }

  TEST_CASE("context options are versioned too") {
    Newer<serrate_context_options> newer{{offsetof(serrate_context_options, threads), SERRATE_DEVICE_CPU, 0, -1, 0},
                                         {1}};
    serrate_context* context = nullptr;
    CHECK(succeeds(serrate_context_create(&newer.known, &context)));
    serrate_context_destroy(context);
    newer.known.struct_size = sizeof newer;
    CHECK(
        fails_with(serrate_context_create(&newer.known, &context), SERRATE_ERROR_UNSUPPORTED, "options sets a field"));
  }

  TEST_CASE("a struct that the library fills is written up to its size, and no further") {
    Newer<serrate_device_info> newer{};
    std::memset(&newer, 0x55, sizeof newer);
    newer.known.struct_size = offsetof(serrate_device_info, processors);
    REQUIRE(succeeds(serrate_device_describe(SERRATE_DEVICE_CPU, 0, &newer.known)));
    CHECK(newer.known.struct_size == offsetof(serrate_device_info, processors));
    CHECK(newer.known.path == SERRATE_PATH_CPU);
    CHECK(newer.known.processors == 0x5555555555555555);

    newer.known.struct_size = sizeof newer;
    REQUIRE(succeeds(serrate_device_describe(SERRATE_DEVICE_CPU, 0, &newer.known)));
    CHECK(newer.known.struct_size == sizeof newer);
    CHECK(newer.later[0] == 0);
    CHECK(newer.later[1] == 0);
  }
}
