#include "hstu/check.hpp"

#include <cmath>

namespace hstu_tests {
namespace {

constexpr const char* kNames[kResults] = {"out", "grad_q", "grad_k", "grad_v", "grad_position_bias", "grad_time_bias"};

// With fewer rows, the largest errors of two implementations can differ widely by chance.
constexpr int64_t kLeastRowsToCompareErrors = 200;

std::vector<Array> arrays_of(const Inputs& in) {
  const auto counts = [&](const Sizes& values) {
    return values.empty() ? Array{} : vector_of(in.c.index_dtype, values);
  };
  return {in.q,
          in.k,
          in.v,
          in.grad_out,
          counts(in.q_offsets),
          in.c.queries.empty() ? Array{} : counts(in.kv_offsets),
          counts(in.c.contexts),
          counts(in.c.targets),
          in.position_bias,
          in.time_bias,
          in.timestamps,
          in.q_timestamps};
}

Layout layout_of(const Case& c, const Sizes& shape) {
  if (shape.size() == 1) return {{c.gap == 1 ? 2 : 1}, c.gap};
  return {strides_for(shape, c.gap, shape.size() == 3 && c.has_heads_first ? Sizes{1, 0, 2} : Sizes{}), c.gap};
}

template <class Args>
Args shared_arguments(const Case& c, const std::vector<DeviceTensor>& in) {
  Args args{};
  args.struct_size = sizeof(Args);
  args.q = in[0];
  args.k = in[1];
  args.v = in[2];
  args.q_offsets = in[4];
  args.kv_offsets = in[5];
  args.contexts = in[6];
  args.targets = in[7];
  args.position_bias = in[8];
  args.time_bias = in[9];
  args.timestamps = in[10];
  args.q_timestamps = in[11];
  args.scale = c.scale;
  args.alpha = c.alpha;
  args.context_count = c.context_count;
  args.target_count = c.target_count;
  args.target_group_size = c.group_size;
  args.window = c.window;
  args.full_attention_rows = c.full_rows;
  return args;
}

Verdict matches(const Array& found, int which, const Reference& reference) {
  const Array &exact = reference.exact[which], &slack = reference.slack[which];
  if (found.shape != exact.shape) return {"its shape is wrong"};
  int64_t rows = 0;
  for (int64_t i = 0; i < exact.size(); ++i) {
    rows += i % exact.shape.back() == 0 && exact[i] != 0 ? 1 : 0;
    if (distance(found[i], exact[i]) <= slack[i]) continue;
    return {text("first at %s, found %.8g, wanted %.8g +- %.2g", list_text(coordinates(exact.shape, i)).c_str(),
                 found[i], exact[i], slack[i])};
  }
  if (which > kGradV || rows < kLeastRowsToCompareErrors) return {};
  return is_accurate(found, exact, reference.plain[which], which == kOut ? 2 : 3);
}

}  // namespace

Call::Call(const Backend& backend, const Inputs& in) : backend_(backend) {
  const Case& c = in.c;
  for (const Array& array : arrays_of(in)) inputs_.push_back(input(backend, array, layout_of(c, array.shape)));
  const auto rows = [&](const Array& like) { return output(backend, c.dtype, like.shape, layout_of(c, like.shape)); };
  const auto table = [&](const Array& like) {
    return like && c.wants_table_gradients ? output(backend, kFloat32, like.shape) : DeviceTensor{};
  };
  results_ = {rows(in.grad_out), rows(in.q), rows(in.k), rows(in.v), table(in.position_bias), table(in.time_bias)};
  forward = shared_arguments<serrate_hstu_attention_args>(c, inputs_);
  forward.out = results_[kOut];
  backward = shared_arguments<serrate_hstu_attention_backward_args>(c, inputs_);
  backward.grad_out = inputs_[3];
  backward.grad_q = results_[kGradQ];
  backward.grad_k = results_[kGradK];
  backward.grad_v = results_[kGradV];
  backward.grad_position_bias = results_[kGradPositions];
  backward.grad_time_bias = results_[kGradTimes];
  backward.deterministic = c.deterministic ? 1 : 0;
}

Invocation Call::invocation(Pass pass) const {
  if (pass == kForward) return {serrate_hstu_attention_workspace_size, serrate_hstu_attention, forward};
  return {serrate_hstu_attention_backward_workspace_size, serrate_hstu_attention_backward, backward};
}

void Call::load(const Inputs& in) const {
  const std::vector<Array> arrays = arrays_of(in);
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (arrays[i]) inputs_[i].write(arrays[i]);
  }
}

Verdict matches(const Call& call, Pass pass, const Reference& reference) {
  Verdict all;
  for (int which = pass == kForward ? kOut : kGradQ; which < (pass == kForward ? kGradQ : kResults); ++which) {
    const Verdict verdict = matches(call.read(which), which, reference);
    if (!verdict) all.problem += text("%s: %s. ", kNames[which], verdict.problem.c_str());
  }
  return all;
}

void check(const Case& c, std::initializer_list<Pass> passes) { check(Inputs(c), passes); }

void check(const Inputs& in, std::initializer_list<Pass> passes) {
  const Case& c = in.c;
  const Reference reference(in);
  for (const Backend& backend : backends()) {
    INFO(backend.name, ": ", describe(c));
    const Call call(backend, in);
    for (const Pass pass : passes) {
      const Outcome outcome = call.run(pass);
      // CUDA does not recover from a kernel's failure, so the cases that follow would say nothing new.
      if (outcome.code == SERRATE_ERROR_DEVICE) must(outcome);
      CHECK((outcome.code == SERRATE_OK ? matches(call, pass, reference) : succeeds(outcome)));
    }
  }
}

void check_variants(Case c) {
  constexpr std::pair<int32_t, int64_t> kVariants[] = {{kFloat32, 24}, {kFloat16, 64}, {kBFloat16, 128}};
  for (const auto& [dtype, dim] : kVariants) {
    c.dtype = dtype;
    c.dim = c.value_dim = dim;
    check(c);
  }
}

}  // namespace hstu_tests
