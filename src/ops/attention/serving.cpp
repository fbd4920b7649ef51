#include "ops/attention/serving.hpp"

#include <tuple>
#include <utility>

#include "core/require.hpp"
#include "cpu/attention/serving.hpp"
#include "cuda/attention/decode/serving.hpp"
#include "ops/common/head_rows.hpp"

namespace serrate {
namespace {

const Tensor& require_float_heads(const Tensor& tensor) {
  return require_head_axes(tensor.require_dtype({DType::kFloat32, DType::kFloat16, DType::kBFloat16}));
}

// Divides the rows of `x` into sequences, which start at `starts`.
AppendProblem check_tokens(Operands& operands, const Tensor& x, const serrate_tensor& offsets,
                           const serrate_tensor& lengths, const Tensor& starts) {
  AppendProblem problem;
  problem.dtype = require_float_heads(x).dtype();
  const Tensor& checked_offsets = operands.input(offsets, "offsets");
  std::tie(problem.side, problem.batch) = check_side(x, checked_offsets, operands.input(lengths, "lengths"));
  problem.starts = index_array(starts);
  if (starts) starts.require_shape({problem.batch}, "[batch]");
  return problem;
}

Rotation check_rotation(const Tensor& cos, const Tensor& sin, const Tensor& x, bool is_interleaved) {
  cos.require_dtype({DType::kFloat32, x.dtype()}).require_rank(2, 2, "[positions, pairs]").require_contiguous_rows();
  sin.require_dtype({cos.dtype()}).require_shape({cos.size(0), cos.size(1)}, "[positions, pairs]");
  require(cos.size(1) > 0 && cos.size(1) <= x.size(-1) / 2,
          "cos has {} columns and the head size is {}; it needs one for each pair of rotated channels, from 1 to {}",
          cos.size(1), x.size(-1), x.size(-1) / 2);
  return {.cos = cos.data(),
          .sin = sin.require_contiguous_rows().data(),
          .cos_stride = cos.stride(0),
          .sin_stride = sin.stride(0),
          .positions = cos.size(0),
          .dtype = cos.dtype(),
          .pairs = static_cast<int32_t>(cos.size(1)),
          .is_interleaved = is_interleaved};
}

TokenRoute route(const Tensor& from, const Tensor& to) {
  return {head_rows(from), head_rows(to), {}, to.dtype(), head_count(from), head_size(from)};
}

TokenRoute rotated_route(const Tensor& x, const Tensor& out) {
  TokenRoute result = route(x, require_rows_like(out.require_dtype({x.dtype()}), x, x.size(-2), x.size(-1)));
  result.is_rotated = true;
  return result;
}

TokenRoute cached_route(const Tensor& x, const Tensor& cache, const HeadScales& scales) {
  TokenRoute result = route(x, cache);
  result.scales = scales;
  result.is_cached = true;
  return result;
}

bool views_first_columns(const Tensor& part, const Tensor& whole) {
  if (!part || !whole || part.rank() == 0 || part.rank() != whole.rank() || part.size(-1) > whole.size(-1))
    return false;
  serrate_tensor columns = whole.raw();
  columns.shape[whole.rank() - 1] = part.size(-1);
  return same_view(part, Tensor(columns, whole.name()));
}

// The values are written as a part of the keys, so nothing may set them apart.
void check_latent(const serrate_append_to_cache_args& args, const Tensor& k, const Tensor& v,
                  const CacheTensors& cache) {
  constexpr const char* kCause = "k_cache overlaps v_cache, as in a latent cache";
  require(!v || v.elements() == 0 || views_first_columns(v, k),
          "{}; v must then be absent or a view of k's first columns", kCause);
  require(cache.k_scale ? same_view(cache.k_scale, cache.v_scale) : !cache.v_scale,
          "{}; k_scale and v_scale must then be one tensor", kCause);
  require_supported(args.cos.dtype == SERRATE_DTYPE_NONE,
                    "{}; cos and sin would rotate its values, so rotate k's last columns beforehand", kCause);
}

void check_cache(AppendProblem& problem, Operands& operands, const serrate_append_to_cache_args& args,
                 const Tensor& k) {
  const Tensor& v = operands.input(args.v, "v");
  if (v) require_rows_like(require_head_axes(v.require_dtype({k.dtype()})), k, k.size(-2), v.size(-1));
  const CacheTensors cache{operands.output(args.k_cache, "k_cache"), operands.input(args.page_table, "page_table"),
                           operands.input(args.k_scale, "k_scale"), operands.input(args.v_scale, "v_scale")};
  const Tensor v_cache(args.v_cache, "v_cache");
  // Without memory, as in a workspace query, two separate caches have one address too.
  const bool has_memory = cache.k.data() != nullptr && cache.k.elements() > 0;
  const bool is_latent = views_first_columns(v_cache, cache.k) && (has_memory || !v);
  require(v || is_latent, "v is absent; it is needed unless v_cache is a view of k_cache's first columns");
  const char* axes = cache.page_table ? "[pages, page_size, kv_heads, dim]" : "[batch, capacity, kv_heads, dim]";
  cache.k.require_dtype({k.dtype(), DType::kFloat8}).require_rank(4, 4, axes);
  const CacheFormat format = check_cache_format(cache);
  const int64_t entries = format.pages ? cache.k.size(0) : problem.batch;
  cache.k.require_shape({entries, cache.k.size(1), k.size(-2), k.size(-1)}, axes);
  v_cache.require_dtype({cache.k.dtype()})
      .require_shape({entries, cache.k.size(1), k.size(-2), (v ? v : v_cache).size(-1)}, axes);
  if (format.pages) cache.page_table.require_shape({problem.batch, cache.page_table.size(1)}, "[batch, columns]");
  problem.capacity = cache_capacity(cache);
  problem.pages = format.pages;
  problem.routes[1] = cached_route(k, cache.k, format.k_scales);
  if (is_latent) return check_latent(args, k, v, cache);
  problem.routes[2] = cached_route(v, operands.output(args.v_cache, "v_cache"), format.v_scales);
}

AttentionResult check_result(const Tensor& out, const Tensor& lse, const Tensor& like) {
  require_rows_like(require_float_heads(out), like, like.size(-2), like.size(-1));
  return {head_rows(out), check_lse(lse, out), out.dtype()};
}

}  // namespace

AppendProblem check_rotary(Operands& operands, const serrate_rotary_args& args) {
  operands.report_to(kRotaryTag, args.status);
  const Tensor& x = operands.input(args.x, "x");
  const Tensor& starts = operands.input(args.start_positions, "start_positions");
  AppendProblem problem = check_tokens(operands, x, args.offsets, args.lengths, starts);
  problem.routes[0] = rotated_route(x, operands.output(args.out, "out", &x));
  const Tensor& cos = operands.input(args.cos, "cos");
  problem.rotation = check_rotation(cos, operands.input(args.sin, "sin"), x, args.interleaved != 0);
  problem.rotation.is_inverse = args.inverse != 0;
  return problem;
}

AppendProblem check_append(Operands& operands, const serrate_append_to_cache_args& args) {
  operands.report_to(kAppendTag, args.status);
  const Tensor& k = operands.input(args.k, "k");
  const Tensor& starts = operands.input(args.cache_lengths, "cache_lengths").require_present();
  AppendProblem problem = check_tokens(operands, k, args.offsets, args.lengths, starts);
  if (const Tensor& ends = operands.output(args.new_cache_lengths, "new_cache_lengths", &starts)) {
    problem.new_lengths = index_array(ends.require_dtype({starts.dtype()}).require_shape({problem.batch}, "[batch]"));
  }
  check_cache(problem, operands, args, k);
  const Tensor& cos = operands.input(args.cos, "cos");
  const Tensor& sin = operands.input(args.sin, "sin");
  if (cos || sin) {
    problem.rotation = check_rotation(cos, sin, k, args.interleaved != 0);
    problem.routes[1].is_rotated = true;
  }
  const Tensor& q = operands.input(args.q, "q");
  const Tensor& q_out = operands.output(args.q_out, "q_out", &q);
  if (q || q_out) {
    require(static_cast<bool>(cos), "q or q_out is given without cos and sin; an append only rotates the queries");
    require_head_axes(q.require_dtype({k.dtype()}));
    problem.routes[0] = rotated_route(require_rows_like(q, k, q.size(-2), k.size(-1)), q_out);
  }
  return problem;
}

MergeProblem check_merge(Operands& operands, const serrate_merge_attention_args& args) {
  const Tensor& out_a = require_float_heads(operands.input(args.out_a, "out_a"));
  const Tensor& lse_a = operands.input(args.lse_a, "lse_a").require_present();
  const Tensor& out_b = operands.input(args.out_b, "out_b");
  const Tensor& lse_b = operands.input(args.lse_b, "lse_b").require_present();
  const Tensor& out = operands.output(args.out, "out", &out_a);
  const Tensor& lse = operands.output(args.lse, "lse", &lse_a);
  return {.batch = is_packed(out_a) ? 1 : out_a.size(0),
          .tokens = out_a.size(-3),
          .heads = head_count(out_a),
          .dim = head_size(out_a),
          .a = check_result(out_a, lse_a, out_a),
          .b = check_result(out_b, lse_b, out_a),
          .merged = check_result(out, lse, out_a)};
}

Outputs outputs_of(const serrate_rotary_args& args) { return {{"out", like(args.x, "x")}}; }

Outputs outputs_of(const serrate_append_to_cache_args& args) { return {{"q_out", like_optional(args.q, "q")}}; }

Outputs outputs_of(const serrate_merge_attention_args& args) {
  const Tensor out_a = require_head_axes(shape_only(args.out_a, "out_a"));
  return {{"out", OutputShape(out_a)}, {"lse", lse_shape(out_a)}};
}

AppendPlan plan(const Context& /*context*/, const AppendProblem& problem, Arena& arena) {
  return {arena.take<NewTokens>(problem.batch), arena.take<bool>(1)};
}

void run(const Launch& launch, const AppendProblem& problem, const AppendPlan& plan) {
  SERRATE_IF_CUDA (launch.context) return cuda::append(launch, problem, plan.tokens, plan.is_valid);
  cpu::append(launch, problem, plan.tokens);
}

CommitProblem put_off_lengths(AppendProblem& append, Arena& arena) {
  append.held = arena.take<Fault>(1);
  return {append.batch, append.ends, std::exchange(append.new_lengths, {}), append.held};
}

// A fault on the CPU ends the call by itself. The record on a GPU may hold that of another call, or lose this one's to
// a poll, so it cannot decide the commit.
Launch holding_faults(const Launch& launch, const CommitProblem& problem) {
  if (!launch.context.is_cuda()) return launch;
  return {launch.context, launch.stream, {problem.held, launch.faults.operation}};
}

void run(const Launch& launch, const CommitProblem& problem) {
  SERRATE_IF_CUDA (launch.context) return cuda::commit(launch, problem);
  cpu::commit(launch, problem);
}

void run(const Launch& launch, const MergeProblem& problem, NoPlan) {
  if (problem.batch == 0 || problem.tokens == 0 || problem.heads == 0) return;
  SERRATE_IF_CUDA (launch.context) return cuda::merge(launch, problem);
  cpu::merge(launch, problem);
}

}  // namespace serrate
