// The harness must notice what it is there to notice.
#include "support/harness.hpp"

#include <cmath>

#include "serrate/memory.h"

using namespace harness;

TEST_SUITE("support/harness") {
  TEST_CASE("16-bit formats round to nearest, with ties to even") {
    CHECK(round_to(kFloat16, 2049) == 2048);
    CHECK(round_to(kFloat16, 2051) == 2052);
    CHECK(round_to(kFloat16, -65519) == -65504);
    CHECK(round_to(kFloat16, 65520) == kInfinity);
    CHECK(round_to(kFloat16, 0x1.8p-24) == 0x1p-23);
    CHECK(round_to(kBFloat16, 257) == 256);
    CHECK(round_to(kBFloat16, 259) == 260);
    CHECK(round_to(kFloat32, 0.1) == static_cast<double>(0.1F));
    const uint16_t bits = 0xC100;
    CHECK(decode(kFloat16, &bits) == -2.5);
    CHECK(decode(kBFloat16, &bits) == -8);
  }

  TEST_CASE("every 16-bit number survives decoding and encoding") {
    for (const int32_t dtype : {kFloat16, kBFloat16}) {
      int changed = 0;
      for (int number = 0; number < 65536; ++number) {
        auto bits = static_cast<uint16_t>(number);
        const double value = decode(dtype, &bits);
        encode(dtype, value, &bits);
        if (bits != number && !std::isnan(value)) ++changed;
      }
      CHECK(changed == 0);
    }
  }

  TEST_CASE("a strided tensor keeps its values, and a write to a gap is seen") {
    const Array array = Random(1).normals(kFloat16, {3, 2, 5});
    for (const Backend& backend : backends()) {
      const DeviceTensor tensor = output(backend, kFloat16, array.shape, {strides_for(array.shape, 3, {1, 0, 2}), 1});
      CHECK(same_bits(tensor.read(), filled(kFloat16, array.shape, kNaN)));
      tensor.write(array);
      CHECK(same_bits(tensor.read(), array));
      must(serrate_fill(backend.context, static_cast<char*>(tensor.data()) + 10, 0, 1, backend.stream));
      CHECK_FALSE(tensor.guards_intact());
    }
  }

  TEST_CASE("comparisons refuse NaN, a wrong zero and an error beyond the rule") {
    const Array exact = filled(kFloat64, {2}, 1);
    const Array plain = filled(kFloat16, {2}, 1.01);
    CHECK(is_accurate(filled(kFloat16, {2}, 0.985), exact, plain));
    CHECK_FALSE(is_accurate(filled(kFloat16, {2}, 0.975), exact, plain));
    CHECK_FALSE(is_accurate(filled(kFloat16, {2}, kNaN), exact, plain));
    CHECK_FALSE(is_accurate(plain, exact, filled(kFloat16, {2}, kInfinity)));
    CHECK_FALSE(same_bits(filled(kFloat16, {1}, -0.0), filled(kFloat16, {1}, 0)));
  }
}
