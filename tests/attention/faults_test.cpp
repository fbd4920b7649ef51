// Bad offsets and lengths, which only the device that holds them can see.
#include "attention/check.hpp"
#include "serrate/memory.h"

using namespace attention_tests;

namespace {

void check_reported_in_status(Call& call, const std::string& message) {
  const DeviceTensor status = output(call.backend, kInt64, {SERRATE_STATUS_SIZE});
  call.args.status = status;
  const Outcome outcome = call.run();
  // On a GPU the context's record is left alone; on the CPU the call returns the fault as well.
  expect(call.backend.is_gpu ? succeeds(outcome) : fails_with(outcome, SERRATE_ERROR_FAULT, message));
  int64_t copy[SERRATE_STATUS_SIZE] = {};
  must(serrate_copy_to_host(call.backend.context, copy, status.data(), sizeof copy, call.backend.stream));
  expect(fails_with(serrate_status_error(copy), SERRATE_ERROR_FAULT, message));
  expect(status.guards_intact());
  call.args.status = {};
}

void check_fault(const Inputs& inputs, const std::string& message) {
  for (const Backend& backend : backends()) {
    const std::string configuration = backend.name + ": " + message + " in " + describe(inputs.c);
    INFO(configuration);
    Call call(backend, inputs);
    const int routes = has_two_routes(call) ? 2 : 1;
    for (int route = 0; route < routes; ++route) {
      CAPTURE(route);
      call.args.batch_invariant = route;
      expect(fails_with(call.run(), SERRATE_ERROR_FAULT, message));
      expect(succeeds(serrate_context_poll_error(backend.context)));
      check_reported_in_status(call, message);
      expect(call.out.guards_intact());
      expect(call.lse.guards_intact());
    }
  }
}

Inputs with_q_offsets(const Case& c, const Sizes& offsets) {
  Inputs inputs(c);
  inputs.query_side.offsets = vector_of(c.index_dtype, offsets);
  return inputs;
}

const Case kPacked{.queries = {5, 140, 20, 35}};
const Case kPadded{.queries = {5, 140, 20}, .keys = {9, 70, 0}, .q_storage = Storage::kPadded};

}  // namespace

TEST_SUITE("attention/faults") {
  TEST_CASE("offsets that decrease or leave the rows") {
    for (const int32_t dtype : {kFloat16, kFloat32}) {
      Case c = kPacked;
      c.dtype = dtype;
      check_fault(with_q_offsets(c, {0, 5, 145, 144, 200}), "fault in attention: q_offsets[3] is 144;");
      check_fault(with_q_offsets(c, {0, 5, 145, 165, 201}), "q_offsets[4] is 201;");
      check_fault(with_q_offsets(c, {-1, 5, 145, 165, 200}), "q_offsets[0] is -1;");
      check_fault(with_q_offsets(c, {201, 201, 201, 201, 201}), "q_offsets[0] is 201;");
      check_fault(with_q_offsets(c, {0, INT32_MAX, INT32_MIN, 165, 200}), "q_offsets[1] is 2147483647;");
    }
    check(kPacked);
  }

  TEST_CASE("an int64 offset is not cut to 32 bits") {
    Case c = kPacked;
    c.index_dtype = kInt64;
    check_fault(with_q_offsets(c, {0, (int64_t{1} << 32) + 5, 145, 165, 200}), "q_offsets[1] is 4294967301;");
    check_fault(with_q_offsets(c, {0, 5, INT64_MIN, INT64_MAX, 200}), "q_offsets[2] is -9223372036854775808;");
    // The low words are all in order. The last case's are repeats, as under torch.compile.
    for (const auto& [tokens, place] : {std::pair{9000, 1024}, {9000, 3000}, {1000, 2000}}) {
      Sizes offsets;
      for (int64_t i = 0; i <= 3000; ++i) offsets.push_back(std::min<int64_t>(3 * i, tokens));
      offsets[place] += int64_t{1} << 32;
      check_fault(with_q_offsets({.queries = {tokens}, .heads = 1, .dim = 32, .index_dtype = kInt64}, offsets),
                  text("q_offsets[%d] is %ld;", place, offsets[place]));
    }
  }

  TEST_CASE("bad key offsets") {
    Inputs inputs({.queries = {5, 140, 20}, .keys = {9, 70, 1}});
    inputs.key_side.offsets[3] = 81;
    check_fault(inputs, "kv_offsets[3] is 81;");
    inputs.key_side.offsets[2] = 8;
    check_fault(inputs, "kv_offsets[2] is 8;");
  }

  TEST_CASE("segments that look valid but overlap cannot overflow the work list") {
    check_fault(with_q_offsets(kPacked, {0, 200, 0, 200}), "q_offsets[2] is 0;");
    for (const int64_t batch : {kLargestSingleKernelBatch, int64_t{5999}}) {
      Sizes offsets;
      for (int64_t i = 0; i <= batch; ++i) offsets.push_back(i % 2 * 1000);
      check_fault(with_q_offsets({.queries = {1000}}, offsets), "q_offsets[2] is 0;");
    }
    check(kPacked);
  }

  TEST_CASE("a bad offset among the repeats of the last") {
    for (const Case& c : spare_offsets_cases()) {
      check(c);
      for (const int64_t value : {0, 9999}) {
        Inputs inputs(c);
        inputs.query_side.offsets[c.batch() - 2] = static_cast<double>(value);
        check_fault(inputs, text("q_offsets[%ld] is %ld;", c.batch() - 2, value));
      }
    }
  }

  TEST_CASE("of many faults in a large batch, the first is reported") {
    for (const int64_t first : {31, 1024, 2500}) {
      Inputs inputs({.queries = Sizes(5000, 1), .heads = 1, .dim = 32});
      for (int64_t i = first; i <= 5000; i += 97) inputs.query_side.offsets[i] = static_cast<double>(-i);
      check_fault(inputs, text("q_offsets[%ld] is -%ld;", first, first));
    }
  }

  TEST_CASE("of many faults in a batch that one kernel schedules, the first is reported" * needs_gpu()) {
    for (const int64_t dim : {32, 128}) {
      Inputs inputs({.queries = Sizes(kLargestSingleKernelBatch, 22), .heads = 1, .dim = dim});
      for (const int64_t first : {256, 200, 128, 33, 1}) {
        inputs.query_side.offsets[first] = static_cast<double>(-first);
        check_fault(inputs, text("q_offsets[%ld] is -%ld;", first, first));
      }
    }
  }

  TEST_CASE("lengths that are negative or too large") {
    for (const int64_t length : {int64_t{-1}, int64_t{141}, int64_t{INT32_MAX}}) {
      Inputs inputs(kPadded);
      inputs.key_side.lengths[2] = static_cast<double>(length);
      check_fault(inputs, text("kv_lengths[2] is %ld;", length));
      inputs.query_side.lengths[1] = static_cast<double>(length);
      check_fault(inputs, text("q_lengths[1] is %ld;", length));
    }
    Inputs inputs({.queries = {5, 20, 100}, .q_storage = Storage::kPackedWithLengths});
    inputs.query_side.lengths[1] = 60;
    check_fault(inputs, "q_lengths[1] is 60;");
    check(kPadded);
  }

  TEST_CASE("a pre-cache that the keys have no room for") {
    Case c = kPadded;
    c.paddle = true;
    Inputs inputs(c);
    inputs.c.pre_cache = 1;
    check_fault(inputs, "fault in padded_attention: kv_lengths[1] is 70;");
  }

  TEST_CASE("a bias that is too small for a sequence") {
    Inputs inputs(kPadded);
    inputs.bias = filled(kFloat16, {139, 70});
    check_fault(inputs, "sequence 1 has 140 queries");
    inputs.bias = filled(kFloat16, {140, 64});
    check_fault(inputs, "sequence 1 has 70 keys");
    inputs.bias = {};
    inputs.block_bias = filled(kFloat16, {5 * 9 + 140 * 70 - 1});
    check_fault(inputs, "the block of sequence 1 ends at element 9845,");
  }

  TEST_CASE("a call without a fault clears its status") {
    const Inputs inputs(kPacked);
    const Reference reference(inputs);
    for (const Backend& backend : backends()) {
      const DeviceTensor status = output(backend, kInt64, {SERRATE_STATUS_SIZE});
      Call call(backend, inputs);
      call.args.status = status;
      check(call, inputs, reference);
      CHECK(same_bits(status.read(), filled(kInt64, {SERRATE_STATUS_SIZE})));
    }
  }

  TEST_CASE("the context keeps the first fault until it is polled" * needs_gpu()) {
    for (const Backend& backend : gpu_backends()) {
      CAPTURE(backend.name);
      const Call calls[] = {{backend, with_q_offsets(kPacked, {0, 5, 145, 165, 300})},
                            {backend, with_q_offsets(kPacked, {0, 400, 145, 165, 200})},
                            {backend, Inputs(kPacked)}};
      int64_t bytes = 0;
      must(serrate_attention_workspace_size(backend.context, &calls[0].args, &bytes));
      const DeviceTensor workspace = workspace_of(backend, bytes);
      for (const Call& call : calls) {
        CHECK(succeeds(serrate_attention(backend.context, &call.args, workspace.data(), bytes, backend.stream)));
      }
      CHECK(fails_with(finish(backend), SERRATE_ERROR_FAULT, "q_offsets[4] is 300;"));
      CHECK(succeeds(finish(backend)));
    }
  }
}
