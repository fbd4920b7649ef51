#pragma once

#include "core/problems/attention.hpp"
#include "cpu/attention/forward.hpp"
#include "cuda/attention/forward/forward.hpp"
#include "ops/common/head_rows.hpp"
#include "serrate/attention.h"

namespace serrate {

AttentionProblem check_attention(Operands& operands, const serrate_attention_args& args);
AttentionProblem check_padded_attention(Operands& operands, const serrate_padded_attention_args& args);
Outputs outputs_of(const serrate_attention_args& args);
Outputs outputs_of(const serrate_padded_attention_args& args);
// For the backward pass, which reads `out` and `lse`.
AttentionProblem check_finished_attention(Operands& operands, const serrate_attention_args& args);
// The parts that HSTU shares. The first checks q, k, v, `out` and their division into sequences, and nothing else.
AttentionProblem check_attention_rows(Operands& operands, const serrate_attention_args& args, const Tensor& out);
ScoreTerm table_per_head(const Tensor& table, int32_t heads);
void check_relative_bias(AttentionProblem& problem, const Tensor& table);
// Refuses a dropout that the problem's cache cannot take.
void set_dropout(AttentionProblem& problem, const Dropout& dropout);

using AttentionPlan = BackEndPlan<cpu::AttentionPlan, cuda::AttentionPlan>;

AttentionPlan plan(const Context& context, const AttentionProblem& problem, Arena& arena);
void run(const Launch& launch, const AttentionProblem& problem, const AttentionPlan& plan);

}  // namespace serrate
