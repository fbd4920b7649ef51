#include "attention/check.hpp"

#include <algorithm>

namespace attention_tests {
namespace {

// With fewer rows, the largest errors of two implementations can differ widely by chance.
constexpr int64_t kLeastRowsToCompareErrors = 200;

struct Place {
  int64_t row = 0;  // Over the leading axes of q.
  int64_t head = 0;
  int64_t column = 0;
};

// The sequence whose query is in each row of q, or -1.
Sizes owners_of_rows(const Inputs& in) {
  Sizes owners(product(in.query_side.leading_shape), -1);
  for (int64_t b = 0; b < in.c.batch(); ++b) {
    std::fill_n(owners.begin() + in.query_side.first_rows[b], in.c.queries[b], b);
  }
  return owners;
}

// Gathers the wrong elements of one output.
class Tally {
 public:
  Tally(const char* name, const Inputs& inputs, const Sizes& owners) : name_(name), in_(inputs), owners_(owners) {}

  void add(const Place& place, double found, double wanted, double allowed) {
    const double error = distance(found, wanted);
    if (error <= allowed) return;
    last_ = {place, found, wanted, allowed, error};
    if (count_++ == 0) first_ = worst_ = last_;
    if (error > worst_.error) worst_ = last_;
  }

  std::string summary() const {
    if (count_ == 0) return "";
    return text("%ld wrong in %s: first %s; worst %s; last %s. ", count_, name_, miss_text(first_).c_str(),
                miss_text(worst_).c_str(), place_text(last_.place).c_str());
  }

 private:
  struct Miss {
    Place place;
    double found = 0, wanted = 0, allowed = 0, error = 0;
  };

  std::string place_text(const Place& place) const {
    const int64_t b = owners_[place.row];
    if (b < 0) return text("(padding row %ld, head %ld, column %ld)", place.row, place.head, place.column);
    return text("(sequence %ld of %ldx%ld, head %ld, row %ld, column %ld)", b, in_.c.queries[b], in_.c.key_counts()[b],
                place.head, place.row - in_.query_side.first_rows[b], place.column);
  }

  std::string miss_text(const Miss& miss) const {
    return text("%s found %.8g, wanted %.8g +- %.2g", place_text(miss.place).c_str(), miss.found, miss.wanted,
                miss.allowed);
  }

  const char* name_;
  const Inputs& in_;
  const Sizes& owners_;
  int64_t count_ = 0;
  Miss first_, worst_, last_;
};

// Whether sequences can be added by lengthening the offsets and lengths alone.
bool can_grow(const Inputs& in) {
  const auto has_batch_axis = [](const Term& term) { return term.axes[0] == 'b'; };
  const bool keys_are_divided = in.key_side.offsets || (in.c.keys.empty() && in.c.kv_storage == in.c.q_storage);
  return in.query_side.offsets && keys_are_divided && !has_batch_axis(in.c.bias) && !has_batch_axis(in.c.alibi);
}

Array lengthened(Array indices, bool are_offsets) {
  if (!indices) return indices;
  indices.values.resize(indices.size() + kLargestSingleKernelBatch, are_offsets ? indices.values.back() : 0);
  indices.shape = {indices.size()};
  return indices;
}

void append_empty_sequences(Call& call, const Inputs& in) {
  call.args.q_offsets = call.q_offsets = input(call.backend, lengthened(in.query_side.offsets, true));
  call.args.kv_offsets = call.kv_offsets = input(call.backend, lengthened(in.key_side.offsets, true));
  call.args.q_lengths = call.q_lengths = input(call.backend, lengthened(in.query_side.lengths, false));
  call.args.kv_lengths = call.kv_lengths = input(call.backend, lengthened(in.key_side.lengths, false));
}

}  // namespace

Verdict matches(const Result& result, const Inputs& in, const Reference& reference) {
  const Case& c = in.c;
  const Sizes owners = owners_of_rows(in);
  Tally out("out", in, owners);
  Tally lse("lse", in, owners);
  int64_t rows_with_keys = 0;
  for (int64_t row = 0; row < std::ssize(owners); ++row) {
    if (std::count(c.spoiled.begin(), c.spoiled.end(), owners[row]) > 0) continue;
    for (int64_t head = 0; head < c.heads; ++head) {
      const int64_t first = (row * c.heads + head) * c.out_dim();
      if (reference.out[first] != 0) ++rows_with_keys;
      for (int64_t d = 0; d < c.out_dim(); ++d) {
        out.add({row, head, d}, result.out[first + d], reference.out[first + d], reference.out_slack[first + d]);
      }
      const int64_t at = in.lse_index(row, head);
      if (result.lse) lse.add({row, head}, result.lse[at], reference.lse[at], reference.lse_slack[at]);
    }
  }
  Verdict verdict{out.summary() + lse.summary()};
  if (!verdict || !c.spoiled.empty() || rows_with_keys < kLeastRowsToCompareErrors) return verdict;
  verdict = is_accurate(result.out, reference.out, reference.plain_out);
  return verdict ? verdict : Verdict{"out is close, but less accurate than a plain implementation: " + verdict.problem};
}

void expect(const Verdict& verdict) {
  if (verdict) {
    CHECK(verdict);
  } else {
    FAIL_CHECK(verdict.problem);
  }
}

void check(const Call& call, const Inputs& inputs, const Reference& reference) {
  const std::string configuration = call.backend.name + ": " + describe(inputs.c);
  INFO(configuration);
  const Outcome outcome = call.run();
  // CUDA does not recover from a kernel's failure, so the cases that follow would say nothing new.
  if (outcome.code == SERRATE_ERROR_DEVICE) must(outcome);
  expect(outcome.code == SERRATE_OK ? matches(call.result(), inputs, reference) : succeeds(outcome));
}

bool has_two_routes(const Call& call) {
  const Case& c = call.c;
  return call.backend.name == "hopper" && c.dtype != kFloat32 && c.dim % 8 == 0 && c.out_dim() % 8 == 0 &&
         c.batch() <= kLargestSingleKernelBatch && !c.paddle && call.args.batch_invariant == 0;
}

void check_routes(Call call, const Inputs& inputs, const Reference& reference) {
  check(call, inputs, reference);
  if (!has_two_routes(call)) return;
  const auto check_again = [&](const std::string& change) {
    INFO(change);
    call.out.poison();
    call.lse.poison();
    check(call, inputs, reference);
  };
  call.args.batch_invariant = 1;
  check_again("with batch_invariant");
  if (!can_grow(inputs)) return;
  call.args.batch_invariant = 0;
  append_empty_sequences(call, inputs);
  check_again("with empty sequences appended");
}

void check(const Inputs& inputs) {
  const Reference reference(inputs);
  for (const Backend& backend : backends()) check_routes(Call(backend, inputs), inputs, reference);
}

void check(const Case& c) { check(Inputs(c)); }

void check_variants(Case c) {
  for (const auto& [dtype, dim] : kVariants) {
    c.dtype = dtype;
    c.dim = dim;
    check(c);
  }
}

Array sequence_result(const Result& result, const Inputs& in, int64_t sequence) {
  const int64_t first = in.query_side.first_rows[sequence];
  const int64_t end = first + in.c.queries[sequence];
  Array array{in.c.dtype, {end - first, in.c.heads, in.c.out_dim() + 1}, {}};
  for (int64_t row = first; row < end; ++row) {
    for (int64_t head = 0; head < in.c.heads; ++head) {
      const auto values = result.out.values.begin() + (row * in.c.heads + head) * in.c.out_dim();
      array.values.insert(array.values.end(), values, values + in.c.out_dim());
      array.values.push_back(result.lse ? result.lse[in.lse_index(row, head)] : 0);
    }
  }
  return array;
}

}  // namespace attention_tests
