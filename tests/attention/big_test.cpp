// Tensors of more than 2^31 elements. They take about 9 GB of the GPU's memory.
#include "attention/check.hpp"
#include "serrate/memory.h"

using namespace attention_tests;

namespace {

constexpr int64_t kBig = (int64_t{1} << 31) + (int64_t{1} << 27);

char* address_of(const serrate_tensor& tensor) {
  return reinterpret_cast<char*>(tensor.address);  // NOLINT(performance-no-int-to-ptr)
}

void copy(const Backend& backend, void* to, const void* from, int64_t bytes) {
  must(serrate_copy_on_device(backend.context, to, from, bytes, backend.stream));
}

// Both tensors are 16-bit, and dense within each entry of their first axis.
void copy_entries(const Backend& backend, const serrate_tensor& to, const serrate_tensor& from) {
  const int64_t bytes = 2 * product({from.shape + 1, from.shape + from.rank});
  for (int64_t i = 0; i < from.shape[0]; ++i) {
    copy(backend, address_of(slice(to, 0, i, i + 1)), address_of(slice(from, 0, i, i + 1)), bytes);
  }
}

using Argument = serrate_tensor serrate_attention_args::*;

// Moves each argument in turn to a stride that puts its last entries past 2^31 elements.
void check_spread(const Case& c, std::initializer_list<Argument> arguments) {
  const Inputs inputs(c);
  const Reference reference(inputs);
  for (const Backend& backend : gpu_backends()) {
    const auto memory = allocate(backend, 2 * kBig + (int64_t{1} << 24));
    for (const Argument& argument : arguments) {
      INFO(backend.name, ": argument ", &argument - arguments.begin(), " spread in ", describe(c));
      Call call(backend, inputs);
      const serrate_tensor dense = call.args.*argument;
      serrate_tensor& spread = call.args.*argument;
      spread.address = reinterpret_cast<intptr_t>(memory.get());
      spread.strides[0] = kBig / (spread.shape[0] - 1) / 64 * 64;
      copy_entries(backend, spread, dense);
      must(call.run());
      copy_entries(backend, dense, spread);
      expect(matches(call.result(), inputs, reference));
    }
  }
}

}  // namespace

TEST_SUITE("attention/big") {
  TEST_CASE("strides that reach past 2^31 elements" * needs_gpu()) {
    using Args = serrate_attention_args;
    const std::initializer_list<Argument> rows = {&Args::q, &Args::k, &Args::v, &Args::out};
    check_spread({.queries = {9, 400, 7}}, rows);
    check_spread({.queries = {20}, .dtype = kBFloat16}, rows);
    check_spread({.queries = {9, 140}, .q_storage = Storage::kPadded}, rows);
    check_spread({.queries = {140, 9}, .q_storage = Storage::kPadded}, rows);
    check_spread({.queries = {9, 140}, .bias = {Fill::kNormal, "b1qk"}, .block_bias = {Fill::kNormal, "he"}},
                 {&Args::bias, &Args::block_bias});
    check_spread({.queries = {9, 140}, .bias = {Fill::kNormal, "qk"}}, {&Args::bias});
  }

  TEST_CASE("a dense batch of more than 2^31 elements" * needs_gpu()) {
    // One small batch, over and over. Its size is no power of two, so an index that wraps reads other values.
    Inputs inputs({.queries = {7, 300, 0, 40, 150, 16}, .heads = 8, .dim = 128, .scale = 0.02, .lse = false});
    inputs.k = inputs.v = inputs.q;
    const Reference reference(inputs);
    const int64_t repeats = kBig / inputs.q.size() + 1;
    const int64_t period = 2 * inputs.q.size();
    Sizes lengths;
    for (int64_t i = 0; i < repeats; ++i)
      lengths.insert(lengths.end(), inputs.c.queries.begin(), inputs.c.queries.end());
    const Sizes shape = {offsets_of(lengths).back(), 8, 128};
    for (const Backend& backend : gpu_backends()) {
      const auto rows = allocate(backend, repeats * period);
      const auto out = allocate(backend, repeats * period);
      const DeviceTensor offsets = input(backend, vector_of(kInt32, offsets_of(lengths)));
      Call call(backend, inputs);
      copy(backend, rows.get(), call.q.data(), period);
      for (int64_t done = 1; done < repeats; done *= 2) {
        copy(backend, rows.get() + done * period, rows.get(), std::min(done, repeats - done) * period);
      }
      must(serrate_fill(backend.context, out.get(), 0xFF, repeats * period, backend.stream));
      call.args.q = call.args.k = call.args.v = serrate_dense_tensor(rows.get(), kFloat16, 3, shape.data());
      call.args.out = serrate_dense_tensor(out.get(), kFloat16, 3, shape.data());
      call.args.q_offsets = offsets;
      must(call.run());
      for (const int64_t repeat : {int64_t{0}, (int64_t{1} << 31) / period, (int64_t{1} << 32) / period, repeats - 1}) {
        INFO(backend.name, ": repeat ", repeat, " of ", repeats);
        copy(backend, call.out.data(), out.get() + repeat * period, period);
        expect(matches(call.result(), inputs, reference));
      }
    }
  }
}
