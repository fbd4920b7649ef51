// Attention's fields in the structs of its backward pass and of its block, which leave their checks to attention.
#pragma once

#include "serrate/attention.h"

namespace serrate {

// The terms and options of the scores. Every other field is zero.
template <class Args>
serrate_attention_args score_fields_of(const Args& args) {
  serrate_attention_args attention{};
  attention.bias = args.bias;
  attention.block_bias = args.block_bias;
  attention.relative_bias = args.relative_bias;
  attention.alibi_slopes = args.alibi_slopes;
  attention.sinks = args.sinks;
  attention.scale = args.scale;
  attention.softcap = args.softcap;
  attention.left_span = args.left_span;
  attention.right_span = args.right_span;
  attention.causal = args.causal;
  attention.allow_tf32 = args.allow_tf32;
  return attention;
}

}  // namespace serrate
