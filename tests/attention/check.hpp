// What an attention suite needs: check({.queries = {3, 70}, .causal = true}) runs a case on every back end.
#pragma once

#include "attention/call.hpp"
#include "attention/reference.hpp"
#include "support/harness.hpp"

namespace attention_tests {

inline constexpr int64_t kTunedDims[] = {32, 64, 96, 128, 256};
inline constexpr int64_t kLargestSingleKernelBatch = 256;
inline constexpr std::pair<int32_t, int64_t> kVariants[] = {{kFloat16, 64}, {kBFloat16, 128}, {kFloat32, 32}};

Verdict matches(const Result& result, const Inputs& inputs, const Reference& reference);

// Fails the test case, in one line, unless the verdict holds.
void expect(const Verdict& verdict);
// Runs the call and compares its result.
void check(const Call& call, const Inputs& inputs, const Reference& reference);
// Hopper gives a small batch to one kernel, and others to the short kernel and a work list. Whether this call may
// take the first route, so that a test should try the second too.
bool has_two_routes(const Call& call);
// Checks the call, and if it has two routes, again with batch_invariant and with many empty sequences after its own.
void check_routes(Call call, const Inputs& inputs, const Reference& reference);
// The same, on every back end.
void check(const Inputs& inputs);
void check(const Case& c);
// In each type, and with a small and a large tuned head size: every family of kernels.
void check_variants(Case c);

// A sequence's [queries, heads, value_dim + 1]: out, with lse as a last column.
Array sequence_result(const Result& result, const Inputs& inputs, int64_t sequence);

}  // namespace attention_tests
