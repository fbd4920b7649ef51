// Appending, rotating and merging: each takes one head's row at a time, as floats.
#include "cpu/attention/serving.hpp"

#include "core/math/float8.hpp"
#include "cpu/attention/forward_tile.hpp"
#include "cpu/device.hpp"
#include "cpu/threads/parallel.hpp"

namespace serrate::cpu {
namespace {

using Row = float[kMaxHeadDim];

// Calls body(row) for each of `rows`. A decoding step's few rows are not worth waking the threads for.
template <class Body>
void for_each_row(const Context& context, int64_t rows, const Body& body) {
  constexpr int64_t kRowsAtOnce = 16;
  parallel_for(context, ceil_div(rows, kRowsAtOnce), [&](int64_t run, int) {
    for (int64_t row = run * kRowsAtOnce; row < std::min(rows, (run + 1) * kRowsAtOnce); ++row) body(row);
  });
}

struct Angles {
  Row cos, sin;
};

void rotate(const Rotation& rotation, const Angles& angles, Row& values) {
  const int32_t pairs = rotation.pairs;
  if (rotation.is_interleaved) {
    for (int64_t n = 0; n < pairs; ++n) rotation.rotate(values[2 * n], values[2 * n + 1], angles.cos[n], angles.sin[n]);
  } else {
    for (int64_t n = 0; n < pairs; ++n) rotation.rotate(values[n], values[n + pairs], angles.cos[n], angles.sin[n]);
  }
}

void store_row(const Row& values, int32_t dim, const Matrix& to, float scale) {
  if (to.dtype != DType::kFloat8) return from_floats(values, dim, to.data, to.dtype);
  for (int32_t i = 0; i < dim; ++i) to.as<Float8>()[i] = Float8(values[i] / scale);
}

void zero_token(const AppendProblem& problem, const Token& token) {
  for (const TokenRoute& route : problem.routes) {
    for (int32_t head = 0; head < route.heads && !route.is_cached; ++head) {
      fill_zeros(head_matrix(route.to, route.to_dtype, token.entry, token.row, head), 1, route.dim);
    }
  }
}

void move_token(const AppendProblem& problem, const Token& token, int32_t position) {
  const Rotation& rotation = problem.rotation;
  Angles angles;
  if (rotation.pairs > 0) {
    load_floats(Matrix(rotation.cos, rotation.dtype, rotation.cos_stride).from(position), 1, rotation.pairs, angles.cos,
                0);
    load_floats(Matrix(rotation.sin, rotation.dtype, rotation.sin_stride).from(position), 1, rotation.pairs, angles.sin,
                0);
  }
  const CachePlace place = problem.pages.place(token.sequence, position);
  for (const TokenRoute& route : problem.routes) {
    const int64_t entry = route.is_cached ? place.entry : token.entry;
    const int64_t row = route.is_cached ? place.row : token.row;
    for (int32_t head = 0; head < route.heads; ++head) {
      Row values;
      load_floats(head_matrix(route.from, problem.dtype, token.entry, token.row, head), 1, route.dim, values, 0);
      if (route.is_rotated) rotate(rotation, angles, values);
      store_row(values, route.dim, head_matrix(route.to, route.to_dtype, entry, row, head), route.scales[head]);
    }
  }
}

void merge_row(const MergeProblem& problem, int64_t entry, int64_t row, int32_t head) {
  const auto lse = [&](const AttentionResult& result) -> float& {
    return static_cast<float*>(result.lse.data)[result.lse.offset(entry, row, head)];
  };
  const auto out = [&](const AttentionResult& result) {
    return head_matrix(result.out, result.dtype, entry, row, head);
  };
  const MergeWeights weights(lse(problem.a), lse(problem.b));
  Row a, b;
  load_floats(out(problem.a), 1, problem.dim, a, 0);
  load_floats(out(problem.b), 1, problem.dim, b, 0);
  for (int32_t i = 0; i < problem.dim; ++i) a[i] = weights.mix(a[i], b[i]);
  store_floats(a, 0, 1, problem.dim, out(problem.merged));
  if (problem.merged.lse.data != nullptr) lse(problem.merged) = weights.lse();
}

}  // namespace

void append(const Launch& launch, const AppendProblem& problem, NewTokens* tokens) {
  for (int64_t sequence = 0; sequence < problem.batch; ++sequence) {
    if (const Fault fault = problem.read_with_pages(sequence, tokens[sequence])) report_fault(launch, fault);
  }
  if (const Fault fault = problem.check_scales()) report_fault(launch, fault);
  for (int64_t sequence = 0; sequence < problem.batch; ++sequence) problem.write_length(sequence, tokens[sequence].end);
  // With no head, nothing bounds the count of rows.
  if (std::ranges::all_of(problem.routes, [](const TokenRoute& route) { return route.heads == 0; })) return;
  for_each_row(launch.context, problem.rows(), [&](int64_t row) {
    const Token token = token_at(problem.side, problem.batch, row);
    if (token.is_padding) return zero_token(problem, token);
    move_token(problem, token, tokens[token.sequence].begin + static_cast<int32_t>(token.index));
  });
}

void commit(const Launch&, const CommitProblem& problem) {
  for (int64_t sequence = 0; sequence < problem.batch; ++sequence) {
    write_index(problem.new_lengths, sequence, problem.ends[sequence]);
  }
}

void merge(const Launch& launch, const MergeProblem& problem) {
  for_each_row(launch.context, problem.batch * problem.tokens, [&](int64_t row) {
    for (int32_t head = 0; head < problem.heads; ++head) {
      merge_row(problem, row / problem.tokens, row % problem.tokens, head);
    }
  });
}

}  // namespace serrate::cpu
