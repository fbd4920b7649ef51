// What a suite needs to test an operation through the C ABI on every back end.
//
//   TEST_SUITE("family/topic") {
//     TEST_CASE("says what must hold") {
//       Random random(1);
//       const Array x = random.normals(kFloat16, {5, 64});
//       const Array exact = reference(x, kFloat64), plain = reference(x, x.dtype);
//       for (const Backend& backend : backends()) {
//         CAPTURE(backend.name);
//         const DeviceTensor in = input(backend, x), out = output(backend, x.dtype, x.shape);
//         const serrate_op_args args{.struct_size = sizeof args, .x = in, .out = out};
//         REQUIRE(succeeds(run(backend, serrate_op_workspace_size, serrate_op, args)));
//         CHECK(is_accurate(out.read(), exact, plain));
//       }
//     }
//   }
#pragma once

#include <doctest/doctest.h>

#include "support/array.hpp"
#include "support/backend.hpp"
#include "support/compare.hpp"
#include "support/device_tensor.hpp"
#include "support/random.hpp"
#include "support/run.hpp"
#include "support/verdict.hpp"
