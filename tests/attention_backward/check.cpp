#include "attention_backward/check.hpp"

#include <algorithm>
#include <cmath>

namespace attention_tests {
namespace {

using Args = serrate_attention_backward_args;

constexpr serrate_tensor Args::*kGradientFields[kGradients] = {
    &Args::grad_q,    &Args::grad_k, &Args::grad_v, &Args::grad_bias, &Args::grad_block_bias, &Args::grad_relative_bias,
    &Args::grad_sinks};

// With fewer rows, the largest errors of two implementations can differ widely by chance.
constexpr int64_t kLeastRowsToCompareErrors = 200;

Verdict within_slack(const Array& found, Gradient which, const Inputs& in, const BackwardReference& reference) {
  const Case& c = in.c;
  const Side& side = which == kGradQ ? in.query_side : in.key_side;
  const Sizes& counts = which == kGradQ ? c.queries : c.key_counts();
  const Array& exact = reference.exact[which];
  const auto is_spoiled = [&](int64_t i) {
    const int64_t row = i / (exact.size() / product(side.leading_shape));
    return std::any_of(c.spoiled.begin(), c.spoiled.end(),
                       [&](int64_t b) { return row >= side.first_rows[b] && row < side.first_rows[b] + counts[b]; });
  };
  int64_t wrong = 0, first = 0, last = 0;
  for (int64_t i = 0; i < exact.size(); ++i) {
    if (distance(found[i], exact[i]) <= reference.slack[which][i] || (which <= kGradV && is_spoiled(i))) continue;
    if (wrong++ == 0) first = i;
    last = i;
  }
  if (wrong == 0) return {};
  const auto miss = [&](int64_t i) {
    return text("%s found %.8g, wanted %.8g +- %.2g", list_text(coordinates(exact.shape, i)).c_str(), found[i],
                exact[i], reference.slack[which][i]);
  };
  return {text("%ld wrong in %s %s: first %s; last %s. ", wrong, kGradientNames[which], list_text(exact.shape).c_str(),
               miss(first).c_str(), miss(last).c_str())};
}

Verdict within_slack(const Gradients& found, const Inputs& in, const BackwardReference& reference) {
  Verdict verdict;
  for (int which = 0; which < kGradients; ++which) {
    verdict.problem += within_slack(found[which], static_cast<Gradient>(which), in, reference).problem;
  }
  return verdict;
}

int64_t rows_in_use(const Array& exact) {
  int64_t rows = 0;
  for (int64_t i = 0; i < exact.size(); i += exact.shape.back()) rows += std::abs(exact[i]) > 1e-9 ? 1 : 0;
  return rows;
}

}  // namespace

BackwardCall::BackwardCall(const Backend& backend, const Inputs& in, const BackwardReference& reference)
    : forward(backend, in) {
  const Case& c = in.c;
  const serrate_attention_args& known = forward.args;
  forward.out.write(reference.out);
  forward.lse.write(reference.lse);
  args = {.struct_size = sizeof args,
          .grad_out = grad_out = input(backend, reference.grad_out, rows_layout(c, in.out_shape(), 2)),
          .q = known.q,
          .k = known.k,
          .v = known.v,
          .out = known.out,
          .lse = known.lse,
          .grad_lse = grad_lse = input(backend, reference.grad_lse, small_layout(c, reference.grad_lse.shape)),
          .q_offsets = known.q_offsets,
          .kv_offsets = known.kv_offsets,
          .q_lengths = known.q_lengths,
          .kv_lengths = known.kv_lengths,
          .bias = known.bias,
          .block_bias = known.block_bias,
          .relative_bias = known.relative_bias,
          .alibi_slopes = known.alibi_slopes,
          .sinks = known.sinks,
          .scale = known.scale,
          .softcap = known.softcap,
          .left_span = known.left_span,
          .right_span = known.right_span,
          .causal = known.causal,
          .align = known.align,
          .deterministic = reference.options.deterministic ? 1 : 0,
          .allow_tf32 = known.allow_tf32,
          .dropout_state = known.dropout_state,
          .dropout_rate = known.dropout_rate,
          .dropout_seed = known.dropout_seed,
          .dropout_offset = known.dropout_offset,
          .dropout_mode = known.dropout_mode,
          .dropout_inference = known.dropout_inference};
  for (int which = 0; which < kGradients; ++which) {
    const Array& exact = reference.exact[which];
    if (!exact) continue;
    gradients[which] = which > kGradV
                           ? output(backend, kFloat32, exact.shape)
                           : output(backend, c.dtype, exact.shape, rows_layout(c, exact.shape, (which + 3) % 4));
    args.*kGradientFields[which] = gradients[which];
  }
}

Outcome BackwardCall::run() const {
  return harness::run(forward.backend, serrate_attention_backward_workspace_size, serrate_attention_backward, args);
}

Gradients BackwardCall::result() const {
  Gradients found;
  for (int which = 0; which < kGradients; ++which) found[which] = gradients[which].read();
  return found;
}

void BackwardCall::load(const Inputs& inputs, const BackwardReference& reference) const {
  forward.load(inputs);
  forward.out.write(reference.out);
  forward.lse.write(reference.lse);
  grad_out.write(reference.grad_out);
  if (reference.grad_lse) grad_lse.write(reference.grad_lse);
  for (const DeviceTensor& gradient : gradients) gradient.poison();
}

Verdict matches(const Gradients& found, const Inputs& in, const BackwardReference& reference) {
  const Case& c = in.c;
  Verdict verdict = within_slack(found, in, reference);
  if (!verdict || !c.spoiled.empty() || (c.dtype == kFloat32 && c.allow_tf32)) return verdict;
  for (const Gradient which : {kGradQ, kGradK, kGradV}) {
    if (rows_in_use(reference.exact[which]) < kLeastRowsToCompareErrors) continue;
    verdict = is_accurate(found[which], reference.exact[which], reference.plain[which], 3);
    if (!verdict) {
      return {text("%s is close, but less accurate than a plain implementation: ", kGradientNames[which]) +
              verdict.problem};
    }
  }
  return verdict;
}

void check(const BackwardCall& call, const Inputs& inputs, const BackwardReference& reference) {
  const std::string configuration = call.forward.backend.name + ": " + describe(inputs.c) +
                                    (reference.options.grad_lse ? " grad_lse" : "") +
                                    (reference.options.deterministic ? " deterministic" : "");
  INFO(configuration);
  const Outcome outcome = call.run();
  // CUDA does not recover from a kernel's failure, so the cases that follow would say nothing new.
  if (outcome.code == SERRATE_ERROR_DEVICE) must(outcome);
  expect(outcome.code == SERRATE_OK ? matches(call.result(), inputs, reference) : succeeds(outcome));
}

void check_backward(const Case& c, const Backward& options) {
  const Inputs inputs(c);
  const BackwardReference reference(inputs, options);
  for (const Backend& backend : backends()) check(BackwardCall(backend, inputs, reference), inputs, reference);
}

// q and k are small integers, so that a large product of their first columns rounds no score.
void check_raised_scores(Case c, const Backward& options) {
  constexpr double kColumn = 2048;
  c.scale = 0.25;
  Inputs level(c);
  for (Array* rows : {&level.q, &level.k}) {
    for (int64_t i = 0; i < rows->size(); ++i) (*rows)[i] = i % c.dim == 0 ? 0 : std::trunc((*rows)[i]);
  }
  for (double& sink : level.sinks.values) sink = std::round(sink) + 3;
  const BackwardReference reference(level, options);

  // A sink rises with every row. Without one, a few rows rise or fall, in all but the last sequence.
  Inputs raised = level;
  BackwardReference saved = reference;
  for (int64_t i = 0; i < raised.k.size(); i += c.dim) raised.k[i] = kColumn;
  for (double& sink : raised.sinks.values) sink += c.scale * kColumn * kColumn;
  for (int64_t row = 0; row < raised.q.size() / c.dim; ++row) {
    const int64_t token = row / c.heads;
    const bool moves = row % 3 != 1 && token % 200 < 120 && token < raised.query_side.first_rows[c.batch() - 1];
    raised.q[row * c.dim] = c.sinks ? kColumn : !moves ? 0 : row % 3 == 0 ? kColumn : -kColumn;
    double& lse = saved.lse[raised.lse_index(token, row % c.heads)];
    lse = round_to(kFloat32, lse + c.scale * kColumn * raised.q[row * c.dim]);
  }
  for (const Backend& backend : backends()) {
    INFO(backend.name, ": ", describe(c));
    const BackwardCall call(backend, raised, saved);
    must(call.run());
    Gradients found = call.result();
    for (const Gradient which : {kGradQ, kGradK}) {
      for (int64_t i = 0; i < found[which].size(); i += c.dim) found[which][i] = reference.exact[which][i];
    }
    expect(within_slack(found, level, reference));
  }
}

void check_random_backward(uint64_t seed) {
  Case c = random_case(seed);
  c.lse = true;
  c.batch_invariant = false;
  Random random(~seed);
  check_backward(
      c, {.grad_lse = random.chance(0.3), .deterministic = random.chance(0.3), .term_gradients = random.chance(0.7)});
}

void check_backward_variants(Case c, const Backward& options) {
  for (const auto& [dtype, dim] : kVariants) {
    c.dtype = dtype;
    c.dim = dim;
    check_backward(c, options);
  }
}

}  // namespace attention_tests
