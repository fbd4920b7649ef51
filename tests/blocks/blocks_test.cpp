// A block must give the bits of its steps made one by one; those have suites of their own. The Python tests compare
// whole blocks with float64 and with a real model.
#include "serrate/blocks.h"

#include <algorithm>

#include "serrate/attention.h"
#include "support/graph.hpp"
#include "support/harness.hpp"

// A call names only the fields that differ from their defaults.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace {

using namespace harness;

struct Options {
  int32_t dtype = kFloat16;
  int64_t width = 64;
  bool pre_norm = false;
  bool omit_residual = false;
  int32_t norm_kind = SERRATE_NORM_LAYER;
  int32_t layout = SERRATE_WEIGHTS_OUT_IN;
  bool in_place = false;
  bool padded = false;
  bool tokens_first = false;
};

const Options kVariants[] = {
    {},
    {.dtype = kFloat32, .pre_norm = true},
    {.dtype = kBFloat16, .pre_norm = true, .norm_kind = SERRATE_NORM_RMS, .in_place = true},
    {.width = 37, .layout = SERRATE_WEIGHTS_IN_OUT, .in_place = true, .padded = true},
    {.omit_residual = true, .padded = true, .tokens_first = true},
    {.pre_norm = true, .omit_residual = true, .layout = SERRATE_WEIGHTS_IN_OUT},
};

constexpr int64_t kRows = 120;
constexpr int64_t kBatch = 3;
const Sizes kLengths = {40, 0, 17};
constexpr int64_t kFirstOffset = 2;

serrate_tensor transposed(serrate_tensor matrix) {
  std::swap(matrix.shape[0], matrix.shape[1]);
  std::swap(matrix.strides[0], matrix.strides[1]);
  return matrix;
}

// Splits the last axis into heads.
serrate_tensor heads_of(serrate_tensor rows, int64_t first, int64_t heads, int64_t dim) {
  const int last = rows.rank - 1;
  rows = slice(rows, last, first * dim, (first + heads) * dim);
  rows.rank += 1;
  rows.shape[last] = heads;
  rows.strides[last] = dim;
  rows.shape[last + 1] = dim;
  rows.strides[last + 1] = 1;
  return rows;
}

// The tensors of one block, and its steps as separate calls.
struct Block {
  struct Projection {
    DeviceTensor weight, bias;
  };

  Backend backend;
  Options options;
  Random random{7};
  Array values = random.normals(options.dtype, shape(options.width));
  DeviceTensor x = input(backend, values, {options.tokens_first ? strides_for(values.shape, 0, {1, 0, 2}) : Sizes{}});
  DeviceTensor out = options.in_place ? x : rows(options.width);
  DeviceTensor norm_scale = input(backend, random.normals(kFloat32, {options.width}));
  DeviceTensor norm_bias = input(backend, random.normals(options.dtype, {options.width}));

  Sizes shape(int64_t width) const {
    return options.padded ? Sizes{kBatch, kRows / kBatch, width} : Sizes{kRows, width};
  }
  DeviceTensor rows(int64_t width) const { return output(backend, options.dtype, shape(width)); }

  Projection projection(int64_t inputs, int64_t outputs) {
    const Sizes sizes = options.layout == SERRATE_WEIGHTS_IN_OUT ? Sizes{inputs, outputs} : Sizes{outputs, inputs};
    return {input(backend, random.normals(options.dtype, sizes, 0.15)),
            input(backend, random.normals(options.dtype, {outputs}))};
  }

  DeviceTensor apply(const Projection& projection, const DeviceTensor& from, int32_t activation = 0) const {
    const serrate_tensor weight =
        options.layout == SERRATE_WEIGHTS_IN_OUT ? transposed(projection.weight) : projection.weight.raw();
    DeviceTensor result = rows(weight.shape[0]);
    const serrate_linear_args args{sizeof args, from, weight, projection.bias, result, activation};
    must(run(backend, serrate_linear_workspace_size, serrate_linear, args));
    return result;
  }

  // The result of the norm, or the sum that went into it.
  DeviceTensor norm(const DeviceTensor& from, const DeviceTensor& residual, bool wants_sum) const {
    const DeviceTensor result = rows(options.width);
    const DeviceTensor sum = rows(options.width);
    const serrate_norm_args args{.struct_size = sizeof args,
                                 .x = from,
                                 .out = result,
                                 .scale = norm_scale,
                                 .bias = norm_bias,
                                 .residual = residual,
                                 .sum = sum,
                                 .epsilon = 0.01,
                                 .kind = options.norm_kind};
    must(run(backend, serrate_norm_workspace_size, serrate_norm, args));
    return wants_sum ? sum : result;
  }

  DeviceTensor before() const { return norm(x, {}, !options.pre_norm); }
  Array after(const DeviceTensor& result) const {
    return norm(result, options.omit_residual ? DeviceTensor() : x, options.pre_norm).read();
  }

  template <class Args>
  Args with_frame(Args args) const {
    args.struct_size = sizeof args;
    args.x = x;
    args.out = out;
    args.norm_scale = norm_scale;
    args.norm_bias = norm_bias;
    args.epsilon = 0.01;
    args.weight_layout = options.layout;
    args.norm_kind = options.norm_kind;
    args.pre_norm = options.pre_norm ? 1 : 0;
    args.omit_residual = options.omit_residual ? 1 : 0;
    return args;
  }
};

struct AttentionBlock : Block {
  static constexpr int kHeads = 4;
  static constexpr int kDim = 16;

  int kv_heads = 2;
  Projection qkv = projection(options.width, int64_t{kHeads + 2 * kv_heads} * kDim);
  Projection closing = projection(int64_t{kHeads} * kDim, options.width);
  DeviceTensor offsets =
      options.padded ? DeviceTensor() : input(backend, vector_of(kInt32, offsets_of(kLengths, kFirstOffset)));
  DeviceTensor lengths = options.padded ? input(backend, vector_of(kInt64, kLengths)) : DeviceTensor();
  DeviceTensor bias = input(backend, random.normals(kFloat32, {kHeads, 40, 40}));
  DeviceTensor sinks = input(backend, random.normals(kFloat32, {kHeads}));
  DeviceTensor slopes = input(backend, random.uniforms(kFloat32, {kHeads}, 0, 0.2));
  DeviceTensor relative = input(backend, random.normals(kFloat32, {9}));
  DeviceTensor blocks = input(backend, random.normals(kFloat32, {4000}));

  serrate_fused_attention_args args() const {
    return with_frame(serrate_fused_attention_args{.qkv_weight = qkv.weight,
                                                   .qkv_bias = qkv.bias,
                                                   .out_weight = closing.weight,
                                                   .out_bias = closing.bias,
                                                   .offsets = offsets,
                                                   .lengths = lengths,
                                                   .bias = bias,
                                                   .block_bias = blocks,
                                                   .relative_bias = relative,
                                                   .alibi_slopes = slopes,
                                                   .sinks = sinks,
                                                   .scale = 0.3,
                                                   .softcap = 9,
                                                   .left_span = 20,
                                                   .right_span = 5,
                                                   .heads = kHeads,
                                                   .kv_heads = kv_heads,
                                                   .causal = options.pre_norm ? 1 : 0});
  }

  Outcome run(const serrate_fused_attention_args& given) const {
    return harness::run(backend, serrate_fused_attention_workspace_size, serrate_fused_attention, given);
  }

  bool is_token(int64_t row) const {
    if (options.padded) return row % (kRows / kBatch) < kLengths[row / (kRows / kBatch)];
    return row >= kFirstOffset && row < offsets_of(kLengths, kFirstOffset).back();
  }

  Array with_padding(Array array, double value) const {
    for (int64_t i = 0; i < array.size(); ++i) array[i] = is_token(i / options.width) ? array[i] : value;
    return array;
  }

  Array step_by_step() const {
    const DeviceTensor fused = apply(qkv, before());
    const DeviceTensor mixed = rows(int64_t{kHeads} * kDim);
    const serrate_attention_args attention{.struct_size = sizeof attention,
                                           .q = heads_of(fused, 0, kHeads, kDim),
                                           .k = heads_of(fused, kHeads, kv_heads, kDim),
                                           .v = heads_of(fused, kHeads + kv_heads, kv_heads, kDim),
                                           .out = heads_of(mixed, 0, kHeads, kDim),
                                           .q_offsets = offsets,
                                           .q_lengths = lengths,
                                           .bias = bias,
                                           .block_bias = blocks,
                                           .relative_bias = relative,
                                           .alibi_slopes = slopes,
                                           .sinks = sinks,
                                           .scale = 0.3,
                                           .softcap = 9,
                                           .left_span = 20,
                                           .right_span = 5,
                                           .causal = args().causal};
    must(harness::run(backend, serrate_attention_workspace_size, serrate_attention, attention));
    return with_padding(after(apply(closing, mixed)), 0);
  }
};

Outcome run_feedforward(const Backend& backend, const serrate_fused_feedforward_args& args) {
  return run(backend, serrate_fused_feedforward_workspace_size, serrate_fused_feedforward, args);
}

}  // namespace

TEST_SUITE("blocks/blocks") {
  TEST_CASE("an attention block equals its steps; padding is never used, and comes out as zeros") {
    for (const Backend& backend : backends()) {
      for (const Options& options : kVariants) {
        INFO(backend.name, " variant ", &options - kVariants);
        const AttentionBlock block{{backend, options}};
        const Array wanted = block.step_by_step();
        block.x.write(block.with_padding(block.values, kNaN));
        REQUIRE(succeeds(block.run(block.args())));
        CHECK(same_bits(block.out.read(), wanted));
      }
    }
  }

  TEST_CASE("Paddle's QKV weight of rank 4 gives the heads") {
    for (const Backend& backend : backends()) {
      const AttentionBlock block{{backend, {}}, AttentionBlock::kHeads};
      serrate_fused_attention_args args = block.args();
      args.qkv_weight = serrate_dense_tensor(block.qkv.weight.data(), kFloat16, 4, Sizes{3, 4, 16, 64}.data());
      args.qkv_bias = serrate_dense_tensor(block.qkv.bias.data(), kFloat16, 3, Sizes{3, 4, 16}.data());
      args.out_weight = transposed(args.out_weight);
      args.weight_layout = SERRATE_WEIGHTS_IN_OUT;
      args.heads = args.kv_heads = 0;
      REQUIRE(succeeds(block.run(args)));
      CHECK(same_bits(block.out.read(), block.step_by_step()));
    }
  }

  TEST_CASE("lengths may shorten packed sequences") {
    for (const Backend& backend : backends()) {
      AttentionBlock block{{backend, {}}};
      block.lengths = input(backend, vector_of(kInt32, {30, 0, 17}));
      Array wanted = block.step_by_step();
      std::fill_n(&wanted[(kFirstOffset + 30) * 64], 10 * 64, 0.0);
      REQUIRE(succeeds(block.run(block.args())));
      CHECK(same_bits(block.out.read(), wanted));
    }
  }

  TEST_CASE("a feed-forward block equals its steps, plain or gated") {
    for (const Backend& backend : backends()) {
      for (int index = 0; index < 2 * std::ssize(kVariants); ++index) {
        INFO(backend.name, " case ", index);
        Block block{backend, kVariants[index / 2]};
        const bool is_gated = index % 2 == 1;
        const int32_t activation = index % 5;
        const int64_t width = block.options.width;
        const Block::Projection up = block.projection(width, 3 * width);
        const Block::Projection gate = is_gated ? block.projection(width, 3 * width) : Block::Projection{};
        const Block::Projection down = block.projection(3 * width, width);
        const DeviceTensor inner = block.apply(up, block.before(), is_gated ? 0 : activation);
        if (is_gated) {
          Array products = inner.read();
          const Array gates = block.apply(gate, block.before(), activation).read();
          for (int64_t i = 0; i < gates.size(); ++i) products[i] *= gates[i];
          inner.write(products);
        }
        const Array wanted = block.after(block.apply(down, inner));
        REQUIRE(succeeds(
            run_feedforward(backend, block.with_frame(serrate_fused_feedforward_args{.up_weight = up.weight,
                                                                                     .up_bias = up.bias,
                                                                                     .gate_weight = gate.weight,
                                                                                     .gate_bias = gate.bias,
                                                                                     .down_weight = down.weight,
                                                                                     .down_bias = down.bias,
                                                                                     .activation = activation}))));
        CHECK(same_bits(block.out.read(), wanted));
      }
    }
  }

  TEST_CASE("no tokens is no work") {
    for (const Backend& backend : backends()) {
      const AttentionBlock block{{backend, {}}};
      block.offsets.write(vector_of(kInt32, {0, 0, 0, 0}));
      serrate_fused_attention_args args = block.args();
      args.x = args.out = shape_only(kFloat16, {0, 64});
      CHECK(succeeds(block.run(args)));
    }
  }

  TEST_CASE("a bad offset or length is reported as the block's, under the name of its argument") {
    for (const Backend& backend : backends()) {
      const AttentionBlock block{{backend, {}}};
      block.offsets.write(vector_of(kInt32, {0, 30, 5000, 9}));
      CHECK(fails_with(block.run(block.args()), SERRATE_ERROR_FAULT, "fused_attention: offsets[2] is 5000"));
      CHECK(block.out.guards_intact());
      const AttentionBlock padded{{backend, {.padded = true}}};
      padded.lengths.write(vector_of(kInt64, {3, 41, 0}));
      CHECK(fails_with(padded.run(padded.args()), SERRATE_ERROR_FAULT, "fused_attention: lengths[1] is 41"));
    }
  }

  TEST_CASE("a captured block follows new offsets" * needs_gpu()) {
    for (const Backend& backend : gpu_backends()) {
      const AttentionBlock block{{backend, {}}};
      const serrate_fused_attention_args args = block.args();
      int64_t bytes = 0;
      must(serrate_fused_attention_workspace_size(backend.context, &args, &bytes));
      const DeviceTensor workspace = workspace_of(backend, bytes);
      block.offsets.write(vector_of(kInt32, {0, 10, 20, 30}));
      const Graph graph(backend, [&] {
        must(serrate_fused_attention(backend.context, &args, workspace.data(), bytes, backend.stream));
      });
      block.offsets.write(vector_of(kInt32, offsets_of(kLengths, kFirstOffset)));
      REQUIRE(succeeds(graph.replay()));
      CHECK(same_bits(block.out.read(), block.step_by_step()));
    }
  }

  TEST_CASE("attention's dropout over a paged or FP8 cache is refused, as by attention itself") {
    for (const Backend& backend : backends()) {
      const AttentionBlock block{{backend, {}}};
      for (const bool is_paged : {false, true}) {
        serrate_fused_attention_args args = block.args();
        args.k_cache = args.v_cache =
            shape_only(is_paged ? kFloat16 : SERRATE_DTYPE_FLOAT8_E4M3, {kBatch, 64, block.kv_heads, block.kDim});
        args.cache_lengths = shape_only(kInt32, {kBatch});
        if (is_paged) args.page_table = shape_only(kInt32, {kBatch, 1});
        int64_t bytes = 0;
        CHECK(succeeds(serrate_fused_attention_workspace_size(backend.context, &args, &bytes)));
        args.attention_dropout_rate = 0.5;
        CHECK(fails_with(serrate_fused_attention_workspace_size(backend.context, &args, &bytes),
                         SERRATE_ERROR_UNSUPPORTED, "a paged or FP8 cache takes none"));
      }
    }
  }

  TEST_CASE("wrong arguments are named") {
    const AttentionBlock block{{backends().front(), {}}};
    const auto refuses = [&](const char* part, auto change) {
      serrate_fused_attention_args args = block.args();
      change(args);
      return fails_with(block.run(args), SERRATE_ERROR_INVALID_ARGUMENT, part);
    };
    CHECK(refuses("heads is 0", [](auto& args) { args.heads = 0; }));
    CHECK(refuses("kv_heads is 3", [](auto& args) { args.kv_heads = 3; }));
    CHECK(refuses("qkv_weight has 128 outputs", [](auto& args) { args.kv_heads = 1; }));
    CHECK(refuses("qkv_weight has shape [128, 64]; it must be [in, out]", [](auto& args) { args.weight_layout = 1; }));
    CHECK(refuses("weight_layout is 2", [](auto& args) { args.weight_layout = 2; }));
    CHECK(refuses("out_weight is absent", [](auto& args) { args.out_weight = {}; }));
    CHECK(refuses("out_bias has shape [128]", [](auto& args) { args.out_bias = args.qkv_bias; }));
    CHECK(refuses(": lengths has shape [4]", [](auto& args) { args.lengths = args.offsets; }));
    CHECK(refuses("out overlaps out_weight", [](auto& args) { args.out_weight.address = args.out.address; }));
    const serrate_fused_feedforward_args ungated{
        .up_weight = block.closing.weight, .gate_bias = block.closing.bias, .down_weight = block.closing.weight};
    CHECK(fails_with(run_feedforward(block.backend, block.with_frame(ungated)), SERRATE_ERROR_INVALID_ARGUMENT,
                     "gate_bias is given without"));
  }
}
