// What every operation promises, held against each of them.
#include <algorithm>

#include "jagged/operations.hpp"
#include "support/graph.hpp"

namespace jagged {
namespace {

TEST_SUITE("jagged/promises") {
  TEST_CASE("empty batches, empty segments and rows in no segment") {
    Random random(1);
    for (const Batch& batch : {batch_of({}), batch_of({}, 2, 3), batch_of({0, 0}), batch_of({0, 0}, 1, 2)}) {
      for (const int64_t width : {0, 8}) {
        for (const Operation& operation : every_operation(random, kBFloat16, batch, width)) check(operation, batch);
      }
    }
  }

  TEST_CASE("NaN in one segment's rows reaches no other") {
    Random random(2);
    const Batch batch = batch_of({70, 5, 30}, 1, 1);
    for (const int32_t dtype : {kFloat16, kFloat32}) {
      for (Operation operation : every_operation(random, dtype, batch, 16)) {
        for (Array& array : operation.inputs) {
          if (array.shape != Sizes{batch.rows, 16}) continue;
          std::fill_n(array.values.begin() + batch.first(1) * 16, batch.length(1) * 16, kNaN);
        }
        check(operation, batch);
      }
    }
  }

  TEST_CASE("the first bad offset is reported, and no foreign memory is touched") {
    struct Case {
      Sizes offsets;
      const char* message;
    };
    const Case cases[] = {
        {{0, 200, 0, 200, 0, 200}, "offsets[2] is 0"},
        {{-1, 5, 10, 20, 30, 200}, "offsets[0] is -1"},
        {{0, 5, 10, 20, 30, 201}, "offsets[5] is 201"},
        {{0, 5, int64_t{1} << 62, 20, -(int64_t{1} << 62), 200}, "offsets[2] is 4611686018427387904"}};
    Random random(3);
    const Batch batch = batch_of({40, 40, 40, 40, 40});
    for (const Operation& operation : every_operation(random, kBFloat16, batch, 16)) {
      for (const Backend& backend : backends()) {
        INFO(operation.name, " on ", backend.name);
        const Tensors tensors = place(backend, operation, batch);
        for (const Case& bad : cases) {
          tensors.offsets.write(vector_of(kInt64, bad.offsets));
          CHECK(
              fails_with(call(backend, operation, tensors), SERRATE_ERROR_FAULT, operation.name + ": " + bad.message));
          CHECK(tensors.out.guards_intact());
        }
        tensors.offsets.write(vector_of(kInt64, batch.offsets));
        CHECK(succeeds(call(backend, operation, tensors)));
      }
    }
  }

  TEST_CASE("among thousands of wild offsets the first is reported") {
    Random random(4);
    const Batch batch = batch_of(random.lengths(5000, 0, 20));
    const Array x = random.normals(kFloat16, {batch.rows, 8});
    Sizes wild = batch.offsets;
    wild[3000] = -7;
    std::generate(wild.begin() + 3001, wild.end(), [&] { return random.integer(0, batch.rows); });
    for (const Operation& operation :
         {jagged_jagged(x, x, batch), jagged_dense(x, random.normals(kFloat16, {5000, 8, 8})), softmax(x),
          to_jagged(random.normals(kFloat16, {5000, 4, 8}), batch)}) {
      for (const Backend& backend : backends()) {
        INFO(operation.name, " on ", backend.name);
        const Tensors tensors = place(backend, operation, {wild, batch.rows});
        CHECK(fails_with(call(backend, operation, tensors), SERRATE_ERROR_FAULT, "offsets[3000] is -7"));
        CHECK(tensors.out.guards_intact());
      }
    }
  }

  TEST_CASE("bad indices, starts, capacities and block counts are faults") {
    const Batch batch = batch_of({3, 0, 5});
    const Array x = filled(kFloat32, {8, 4}, 1);
    const auto list = [](const Sizes& values) { return vector_of(kInt64, values); };
    const auto backward_with = [&](size_t input, const Sizes& values) {
      Operation operation = select_backward(x, list({2, 0}), list({0, 0}), batch);
      operation.inputs[input] = list(values);
      return operation;
    };
    const std::pair<Operation, const char*> cases[] = {
        {select(x, list({0, 3, -1}), {}, batch, 20), "indices[1] is 3"},
        {select(x, list({2, 0}), list({5, 4}), batch, 20), "starts[1] is 4"},
        {select(x, list({0, 2, 2}), {}, batch, 7), "selected segment 1 ends at row 8"},
        {backward_with(1, {2, -1}), "indices[1] is -1"},
        {backward_with(2, {-1, 0}), "starts[0] is -1"},
        {backward_with(3, {0, 5, 9}), "out_offsets[2] is 9"},
        {pairwise(x, x, 33), "block of sequence 2 ends at element 34"},
        {square_jagged(filled(kFloat32, {8}), x, false), "block of sequence 0 ends at element 9"}};
    for (const auto& bad : cases) {
      for (const Backend& backend : backends()) {
        INFO(bad.first.name, " on ", backend.name);
        const Tensors tensors = place(backend, bad.first, batch);
        CHECK(fails_with(call(backend, bad.first, tensors), SERRATE_ERROR_FAULT, bad.second));
        CHECK(tensors.out.guards_intact());
      }
    }
  }

  TEST_CASE("a status tensor takes the fault in place of the context" * needs_gpu()) {
    Random random(5);
    const Batch batch = batch_of({4, 4});
    for (const Operation& operation : every_operation(random, kFloat32, batch, 4)) {
      for (const Backend& backend : gpu_backends()) {
        INFO(operation.name, " on ", backend.name);
        Tensors tensors = place(backend, operation, batch);
        tensors.status = output(backend, kInt64, {SERRATE_STATUS_SIZE});
        REQUIRE(succeeds(call(backend, operation, tensors)));
        CHECK(same_bits(tensors.status.read(), filled(kInt64, {SERRATE_STATUS_SIZE})));
        tensors.offsets.write(vector_of(kInt64, {0, 9, 8}));
        REQUIRE(succeeds(call(backend, operation, tensors)));
        CHECK(same_bits(rows_of(tensors.status.read(), 2, 4), vector_of(kInt64, {1, 9})));
      }
    }
  }

  TEST_CASE("one captured graph is right for any lengths" * needs_gpu()) {
    Random random(6);
    const Batch captured = batch_of({200, 200, 200});
    for (const Operation& operation : every_operation(random, kBFloat16, captured, 32)) {
      // Its out_offsets are an input, and would have to change too.
      const bool is_tied = operation.name == "jagged_select_backward";
      for (const Backend& backend : gpu_backends()) {
        INFO(operation.name, " on ", backend.name);
        const Tensors tensors = place(backend, operation, captured);
        const Invocation entries = operation.bind(tensors);
        int64_t bytes = 0;
        must(entries.workspace_size(backend, &bytes));
        const DeviceTensor workspace = workspace_of(backend, bytes);
        const Graph graph(backend, [&] { must(entries.enqueue(backend, workspace.data(), bytes)); });
        for (const Batch& batch : {batch_of({590, 0, 10}), batch_of({1, 2, 3}, 5, 589), captured}) {
          if (is_tied && batch.offsets != captured.offsets) continue;
          tensors.offsets.write(vector_of(kInt64, batch.offsets));
          tensors.out.poison();
          REQUIRE(succeeds(graph.replay()));
          CHECK(Expected(operation, batch).matches(tensors.out.read()));
        }
      }
    }
  }

  TEST_CASE("split sums have the same bits on every run") {
    Random random(7);
    const Batch batch = batch_of({9000, 3, 2000});
    const Array x = random.normals(kFloat32, {batch.rows, 8});
    const Array narrow = converted(x, kFloat16);
    for (const Operation& operation :
         {jagged_jagged(x, x, batch), jagged_jagged(narrow, narrow, batch), softmax(x),
          reduce(x, SERRATE_REDUCE_SUM, batch), select_backward(x, random.integers(kInt32, {3000}, 1, 1), {}, batch)}) {
      for (const Backend& backend : backends()) {
        INFO(operation.name, " on ", backend.name);
        const Array first = compute(backend, operation, batch);
        for (int repeat = 0; repeat < 5; ++repeat) CHECK(same_bits(compute(backend, operation, batch), first));
      }
    }
  }
}

}  // namespace
}  // namespace jagged
