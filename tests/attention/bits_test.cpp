#include "attention/check.hpp"

using namespace attention_tests;

namespace {

struct Company {
  Sizes queries, keys;
  int64_t place;  // Where the sequence under test joins them.
  int64_t first_offset = 0;
};

Result result_of(const Call& call) {
  REQUIRE(succeeds(call.run()));
  return call.result();
}

Case joined(Case c, const Company& company) {
  const Sizes alone[] = {c.queries, c.keys};
  c.queries = company.queries;
  c.keys = company.keys;
  c.identities = offsets_of(Sizes(c.queries.size() - 1, 1), 1);
  c.queries.insert(c.queries.begin() + company.place, alone[0][0]);
  c.keys.insert(c.keys.begin() + company.place, alone[1][0]);
  c.identities.insert(c.identities.begin() + company.place, 0);
  c.first_offset = company.first_offset;
  return c;
}

// `c` is one sequence.
void check_invariant(Case c, const std::vector<Company>& companies) {
  c.batch_invariant = true;
  const Inputs alone(c);
  std::vector<Array> wanted;
  for (const Backend& backend : backends()) wanted.push_back(sequence_result(result_of({backend, alone}), alone, 0));
  for (const Company& company : companies) {
    const Inputs batch(joined(c, company));
    for (size_t i = 0; i < wanted.size(); ++i) {
      const std::string configuration =
          text("%s: sequence %ld of ", backends()[i].name.c_str(), company.place) + describe(batch.c);
      INFO(configuration);
      expect(same_bits(sequence_result(result_of({backends()[i], batch}), batch, company.place), wanted[i]));
    }
  }
}

std::vector<Company> companies() {
  const Sizes many = Random(1).lengths(150, 0, 9);
  return {{{3}, {5}, 1}, {{300, 1, 77}, {300, 400, 77}, 2, 13}, {many, many, 0}, {many, many, 101}};
}

}  // namespace

TEST_SUITE("attention/bits") {
  TEST_CASE("batch_invariant gives a sequence the same bits alone as anywhere in a batch") {
    const std::pair<int64_t, int64_t> lengths[] = {{1, 700}, {7, 7}, {30, 45}, {64, 64}, {150, 270}};
    for (const auto& length : lengths) {
      Case c{.queries = {length.first}, .keys = {length.second}};
      check_invariant(c, companies());
      c.dtype = kFloat32;
      c.dim = 20;
      check_invariant(c, companies());
      c.dtype = kBFloat16;
      c.dim = 128;
      c.kv_heads = 1;
      c.causal = true;
      check_invariant(c, companies());
    }
  }

  TEST_CASE("batch_invariant holds with biases and windows, and when padded") {
    const std::vector<Company> others = {{{3}, {5}, 1}, {{200, 1, 77}, {301, 40, 77}, 2}};
    for (const int64_t length : {9, 40, 150}) {
      const Sizes one = {length};
      check_invariant({.queries = one, .keys = one, .q_storage = Storage::kPadded}, others);
      check_invariant({.queries = one, .keys = one, .left_span = 20, .alibi = {Fill::kNormal, "bh"}}, others);
      check_invariant({.queries = one, .keys = one, .block_bias = {Fill::kNormal, "he"}}, others);
      for (const Placement placement : {Placement::kAligned, Placement::kTight}) {
        const Sizes aligned = {(length + 7) / 8 * 8};
        check_invariant({.queries = one, .keys = aligned, .bias = {Fill::kNormal, "b1qk", false, placement}}, others);
      }
    }
  }

  TEST_CASE("batch_invariant holds for a soft cap, ALiBi and wide heads, whose kernels vary most" * needs_gpu()) {
    const std::vector<Company> others = {{{200, 1}, {301, 40}, 1}, {Sizes(300, 1), Sizes(300, 1), 299}};
    for (const int64_t length : {9, 40, 200}) {
      const Sizes one = {length};
      check_invariant({.queries = one, .keys = one, .heads = 1, .softcap = 5}, others);
      check_invariant({.queries = one, .keys = one, .heads = 1, .dim = 128, .alibi = {Fill::kNormal, "h"}}, others);
      check_invariant({.queries = one, .keys = one, .heads = 1, .dim = 256}, others);
    }
  }

  TEST_CASE("a long request keeps its bits among sixty of two tokens") {
    check_invariant({.queries = {300}, .keys = {3000}, .dtype = kBFloat16, .dim = 128, .causal = true},
                    {{Sizes(60, 2), Sizes(60, 2), 30}});
  }

  TEST_CASE("the same call gives the same bits") {
    Sizes lengths = Random(2).lengths(60, 0, 70);
    lengths[20] = 500;
    for (const int32_t dtype : kFloatTypes) {
      const Inputs inputs({.queries = lengths, .dtype = dtype, .heads = 4, .kv_heads = 2, .causal = dtype == kFloat16});
      for (const Backend& backend : backends()) {
        INFO(backend.name, ": ", describe(inputs.c));
        const Call call(backend, inputs);
        const Result first = result_of(call);
        for (int repeat = 0; repeat < 4; ++repeat) {
          call.out.poison();
          const Result again = result_of(call);
          expect(same_bits(again.out, first.out));
          expect(same_bits(again.lse, first.lse));
        }
      }
    }
  }

  TEST_CASE("what an earlier call left in the workspace does not matter") {
    const Inputs first({.queries = {200, 3, 90}, .capacity = 300});
    const Inputs second({.queries = {0, 10, 140}, .capacity = 300});
    const Reference reference(second);
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      const Call call(backend, first);
      int64_t bytes = 0;
      must(serrate_attention_workspace_size(backend.context, &call.args, &bytes));
      const DeviceTensor workspace = workspace_of(backend, bytes);
      must(serrate_attention(backend.context, &call.args, workspace.data(), bytes, backend.stream));
      call.load(second);
      must(serrate_attention(backend.context, &call.args, workspace.data(), bytes, backend.stream));
      must(finish(backend));
      expect(matches(call.result(), second, reference));
    }
  }
}
