#include "jagged/joins.hpp"

#include "cuda/jagged/partition.hpp"
#include "support/graph.hpp"

namespace jagged {
namespace {

TEST_SUITE("jagged/joins") {
  TEST_CASE("every size of element and of access") {
    Random random(1);
    const Batch x = batch_of({3, 0, 0, 300, 1}, 2, 1), y = batch_of({0, 4, 0, 70, 2}, 1, 3);
    for (const int32_t dtype : {kInt8, kBFloat16, kFloat32, kInt64}) {
      for (const int64_t width : {1, 6, 64}) {
        for (const Placement placement : {Placement{}, {0, 1, kInt32}, {3, 0}}) {
          check(Join(random, dtype, width, x, y, placement.gap), placement);
        }
      }
    }
  }

  TEST_CASE("wide rows, a giant segment, and many small ones") {
    Random random(2);
    check(Join(random, kFloat32, 5000, batch_of({2, 30}), batch_of({20, 1})));
    check(Join(random, kFloat16, 8, batch_of({1, 50000, 2}), batch_of({40000, 3, 0})));
    check(Join(random, kInt32, 1, batch_of(random.lengths(70000, 0, 2)), batch_of(random.lengths(70000, 0, 1))));
  }

  TEST_CASE("empty batches, sides and rows") {
    Random random(3);
    for (const int64_t width : {0, 8}) {
      check(Join(random, kFloat32, width, batch_of({}), batch_of({})));
      check(Join(random, kFloat32, width, batch_of({}, 1, 2), batch_of({}, 2, 1), 2));
      check(Join(random, kFloat32, width, batch_of({0, 0}), batch_of({2, 3})));
      check(Join(random, kFloat32, width, batch_of({2, 3}), batch_of({0, 0})));
    }
  }

  TEST_CASE("the first bad offset or sum is a fault") {
    struct Case {
      Sizes x, y;
      const char* message;
    };
    const Case cases[] = {{{0, 4, 3, 9}, {0, 1, 2, 3}, "x_offsets[2] is 3"},
                          {{0, 3, 6, 10}, {-1, 1, 2, 3}, "y_offsets[0] is -1"},
                          {{0, 3, 6, 9}, {0, 1, 2, int64_t{1} << 62}, "y_offsets[3] is 4611686018427387904"},
                          {{0, 3, 9, 9}, {0, 1, 5, 5}, "x_offsets[2] + y_offsets[2] is 14"}};
    Random random(4);
    const Join join(random, kFloat32, 4, batch_of({3, 3, 3}), batch_of({1, 1, 1}, 0, 2));
    for (const Backend& backend : backends()) {
      for (const bool splits : {false, true}) {
        INFO(backend.name, ", splits: ", splits);
        const JoinCall call(backend, join, splits);
        for (const Case& bad : cases) {
          call.x_offsets.write(vector_of(kInt64, bad.x));
          call.y_offsets.write(vector_of(kInt64, bad.y));
          const std::string name = splits ? "jagged_split: " : "jagged_concat: ";
          CHECK(fails_with(run(backend, call.invocation()), SERRATE_ERROR_FAULT, name + bad.message));
          for (const DeviceTensor& rows : {call.x, call.y, call.joined}) CHECK(rows.guards_intact());
        }
      }
    }
  }

  TEST_CASE("a sum that int32 offsets cannot hold is a fault") {
    for (const Backend& backend : backends()) {
      const DeviceTensor offsets = input(backend, vector_of(kInt32, {0, 1 << 30})), sums = output(backend, kInt32, {2});
      const serrate_tensor side = shape_only(kInt8, {1 << 30, 0}), out = shape_only(kInt8, {int64_t{1} << 31, 0});
      const serrate_jagged_concat_args args{sizeof args, side, offsets, side, offsets, out, sums};
      CHECK(fails_with(run(backend, serrate_jagged_concat_workspace_size, serrate_jagged_concat, args),
                       SERRATE_ERROR_FAULT, "entry 1 of the offsets is too large"));
    }
  }

  TEST_CASE("sides that do not match are refused") {
    Random random(5);
    const Join join(random, kFloat32, 4, batch_of({3, 3}), batch_of({1, 1}));
    for (const Backend& backend : backends()) {
      const JoinCall call(backend, join, false);
      const auto with = [&](size_t field, const serrate_tensor& tensor) {
        return run(backend, call.invocation().with_tensor_at(field, tensor));
      };
      using Args = serrate_jagged_concat_args;
      CHECK(fails_with(with(offsetof(Args, y_offsets), slice(call.y_offsets, 0, 0, 2)), SERRATE_ERROR_INVALID_ARGUMENT,
                       "x_offsets describes 2 segments and y_offsets 1"));
      CHECK(fails_with(with(offsetof(Args, y), slice(call.y, 1, 0, 3)), SERRATE_ERROR_INVALID_ARGUMENT,
                       "with the last axes of x"));
    }
  }

  TEST_CASE("a kernel's rows map one to one for good offsets, and stay inside for any") {
    Random random(6);
    for (int round = 0; round < 2000; ++round) {
      const bool is_good = round % 2 == 0;
      const auto offsets = [&] {
        return is_good ? offsets_of(random.lengths(3, 0, 3), round % 3) : random.lengths(4, -5, 20);
      };
      const Sizes x = offsets(), y = offsets();
      const serrate::SegmentPairs pairs{{{x.data(), 1, true}, 3, 12}, {{y.data(), 1, true}, 3, 11}, 3, 22};
      for (int64_t b = 0; b < 3; ++b) {
        for (int64_t row = 0; row < (is_good ? x[b + 1] - x[b] + y[b + 1] - y[b] : 22); ++row) {
          const auto [in_x, in_y] = serrate::cuda::side_rows(pairs, b, row);
          REQUIRE((in_x >= -1 && in_x < 12 && in_y >= -1 && in_y < 11 && (in_x < 0 || in_y < 0)));
          const int64_t back = serrate::cuda::joined_row(pairs, in_x < 0, b, std::max<int64_t>({in_x, in_y, 0}));
          REQUIRE((is_good ? back == x[b] + y[b] + row : back >= -1 && back < 22));
          if (is_good) REQUIRE((in_x >= 0) == (row < x[b + 1] - x[b]));
        }
      }
    }
  }

  TEST_CASE("one captured graph is right for any lengths" * needs_gpu()) {
    Random random(7);
    const Join captured(random, kBFloat16, 32, batch_of({200, 200}), batch_of({50, 50}));
    const Join other(random, kBFloat16, 32, batch_of({390, 0}, 0, 10), batch_of({1, 90}, 4, 5), 15);
    for (const Backend& backend : gpu_backends()) {
      for (const bool splits : {false, true}) {
        INFO(backend.name, ", splits: ", splits);
        const JoinCall call(backend, captured, splits);
        int64_t bytes = 0;
        must(call.invocation().workspace_size(backend, &bytes));
        const DeviceTensor workspace = workspace_of(backend, bytes);
        const Graph graph(backend, [&] { must(call.invocation().enqueue(backend, workspace.data(), bytes)); });
        call.load(other);
        REQUIRE(succeeds(graph.replay()));
        CHECK(call.matches(other));
      }
    }
  }
}

}  // namespace
}  // namespace jagged
