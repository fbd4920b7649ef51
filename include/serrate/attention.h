/** Attention over sequences of unequal length. */
#ifndef SERRATE_ATTENTION_H
#define SERRATE_ATTENTION_H

#include "serrate/core.h"
#include "serrate/dropout.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Where query i of a sequence with Lq queries and Lk keys stands among the keys: its position p. */
enum {
  SERRATE_ALIGN_BOTTOM_RIGHT = 0, /**< p = i + Lk - Lq: the last query stands at the last key. */
  SERRATE_ALIGN_TOP_LEFT = 1      /**< p = i. */
};

/** Arguments of serrate_attention().
 *
 *  The query side (q, out) and the key side (k, v) are each either packed or padded:
 *    packed  [tokens, heads, dim]. Sequence b starts at row offsets[b] and ends at offsets[b + 1], or after
 *            lengths[b] rows if lengths are given too. Without offsets, the tensor is one sequence.
 *    padded  [batch, tokens, heads, dim]. Sequence b is the first lengths[b] rows of entry b, or all of them
 *            without lengths. Memory laid out as [batch, heads, tokens, dim] is described by its strides.
 *  The last axis is contiguous; other strides are free. No output may overlap another tensor.
 *
 *  The score of query i, at position p, and key j is
 *    cap(scale * dot(q[i], k[j])) - slope * |j - p| + bias + block_bias + relative_bias.
 *  With FP8 queries, Hopper's tensor cores keep about 14 bits of each dot product's sum, and the weights may be
 *  rounded to FP8 too.
 *  A row that sees no key gives zeros, and a log-sum-exp of -inf or its head's sink. Rows of `out` and `lse` that
 *  belong to no sequence are set to zero. */
typedef struct serrate_attention_args {
  int64_t struct_size; /**< sizeof(serrate_attention_args), as the caller compiled it. */
  serrate_tensor q;    /**< [..., heads, dim]; float32, float16, bfloat16 or FP8. dim is 1 to 576. */
  serrate_tensor k;    /**< [..., kv_heads, dim], of q's type or FP8. Head h uses head h / (heads / kv_heads). */
  /** [..., kv_heads, value_dim], of k's type. value_dim is 1 to 576. It may be a view of k's first columns, as in
   * latent attention: decoding on a GPU then reads each key once. */
  serrate_tensor v;
  /** Output: [..., heads, value_dim], of q's type. If q is FP8 it is float32, float16 or bfloat16, and "q's type" below
   *  means this one. */
  serrate_tensor out;
  /** Optional output, float32: the natural logarithm of each row's softmax denominator, the sink included.
   *  [heads, tokens] if q is packed, else [batch, heads, tokens]. */
  serrate_tensor lse;
  serrate_tensor q_offsets;  /**< [batch + 1]; int32 or int64, non-decreasing, within [0, tokens]. Packed only. */
  serrate_tensor kv_offsets; /**< The same for k and v. Defaults to q_offsets. */
  serrate_tensor q_lengths;  /**< Optional [batch]; int32 or int64. */
  /** The same for k and v. It defaults to q_lengths when kv_offsets is absent and q and k are stored alike. */
  serrate_tensor kv_lengths;
  /** Optional; broadcasts to [batch, heads, queries, keys], with i and j counted within the sequence. Each of the
   *  last two sizes is 1 or at least every sequence's count. Of q's type or float32 it is added, and may hold -inf;
   *  as bool, false hides the key. */
  serrate_tensor bias;
  /** Optional [elements] or [heads or 1, elements], typed like `bias`: one row-major Lq x Lk block for each
   *  sequence, end to end. Elements after the last block are ignored. */
  serrate_tensor block_bias;
  /** Optional [2R + 1] or [heads or 1, 2R + 1], of q's type or float32. Entry R + d is added where j - p = d; greater
   *  distances take the nearer end. For T5 or MPNet, look up each distance's bucket once to make this table. */
  serrate_tensor relative_bias;
  serrate_tensor alibi_slopes; /**< Optional [heads] or [batch, heads]; float32. */
  serrate_tensor sinks;        /**< Optional [heads]; float32 or q's type: a score that joins the denominator only. */
  /** Optional [batch, columns]; int32 or int64. k and v are then a paged cache, [pages, page_size, kv_heads, dim], and
   *  kv_lengths gives the key counts; see serving.h. Entries before the window, or past the keys, are ignored. */
  serrate_tensor page_table;
  /** Optional [1] or [kv_heads]; float32, and only if k and v are FP8: a key is k * k_scale. By default, 1. */
  serrate_tensor k_scale;
  serrate_tensor v_scale; /**< The same for v. */
  serrate_tensor status;  /**< Optional output; see SERRATE_STATUS_SIZE. */
  double scale;           /**< Rounded to float32. 0 means 1 / sqrt(dim); pass DBL_MIN for a scale of zero. */
  double softcap;         /**< c > 0 makes cap(s) = c * tanh(s / c). */
  int64_t left_span;      /**< n > 0 keeps j > p - n: a window of n - 1 keys to the left, and the key at p. */
  int64_t right_span;     /**< n > 0 keeps j < p + n. */
  int32_t causal;         /**< Not 0: keeps j <= p. */
  int32_t align;          /**< A SERRATE_ALIGN_ value. */
  /** Not 0: a sequence's result has the same bits whatever else is in the batch, and wherever it stands there. A
   *  dropout mask does depend on where it stands. */
  int32_t batch_invariant;
  int32_t allow_tf32; /**< Not 0: a GPU may round float32 operands to TF32, which is faster. */
  /** See dropout.h. It acts on the softmax's weights and leaves `lse` alone. Whether it keeps one depends only on the
   *  rate, the seed, the offset, the sequence's index, the head, i and j. */
  serrate_tensor dropout_state;
  double dropout_rate;
  int64_t dropout_seed;
  int64_t dropout_offset;
  int32_t dropout_mode;
  int32_t dropout_inference;
  /** Optional [1] or [heads]; float32, and only if q is FP8: a query is q * q_scale. By default, 1. @since 1.1 */
  serrate_tensor q_scale;
} serrate_attention_args;

/** The workspace that serrate_attention() needs for these shapes and options. No tensor is read, so addresses may be
 *  0. @since 1.0 */
SERRATE_API serrate_error* serrate_attention_workspace_size(serrate_context* context,
                                                            const serrate_attention_args* args, int64_t* bytes);

/** Computes softmax(scores) * v for each sequence and head, without storing the scores. Sequences and the batch may
 *  be empty. NaN or Inf in one sequence or in padding never reaches another sequence.
 *  On a GPU, bad offsets and lengths are reported later, by serrate_context_poll_error() or in `status`.
 *  @since 1.0 */
SERRATE_API serrate_error* serrate_attention(serrate_context* context, const serrate_attention_args* args,
                                             void* workspace, int64_t workspace_bytes, void* stream);

/** Arguments of serrate_padded_attention(), which has the meaning of Paddle's
 *  variable_length_memory_efficient_attention. Heads come before tokens. */
typedef struct serrate_padded_attention_args {
  int64_t struct_size;
  serrate_tensor q;          /**< [batch, heads, queries, dim]. */
  serrate_tensor k;          /**< [batch, kv_heads, keys, dim]. */
  serrate_tensor v;          /**< [batch, kv_heads, keys, value_dim]. */
  serrate_tensor out;        /**< Output: [batch, heads, queries, value_dim]. Padding rows are set to zero. */
  serrate_tensor q_lengths;  /**< [batch] or [batch, 1]; int32 or int64. */
  serrate_tensor kv_lengths; /**< The same for the keys, leaving out the pre-cache. */
  serrate_tensor mask;       /**< Optional, as `bias` of serrate_attention_args. */
  serrate_tensor status;     /**< Optional output; see SERRATE_STATUS_SIZE. */
  double scale;              /**< As in serrate_attention_args. */
  int64_t pre_cache_length;  /**< Added to the key count of each sequence that has a query. k and v hold those rows. */
  int32_t causal;            /**< Not 0: keeps j <= i. Neither the lengths nor the pre-cache move the diagonal. */
  int32_t allow_tf32;        /**< As in serrate_attention_args. */
} serrate_padded_attention_args;

/** The workspace that serrate_padded_attention() needs. @since 1.0 */
SERRATE_API serrate_error* serrate_padded_attention_workspace_size(serrate_context* context,
                                                                   const serrate_padded_attention_args* args,
                                                                   int64_t* bytes);

/** serrate_attention() with Paddle's layout and rules. Types, limits, empty sequences and faults are as there.
 *  @since 1.0 */
SERRATE_API serrate_error* serrate_padded_attention(serrate_context* context, const serrate_padded_attention_args* args,
                                                    void* workspace, int64_t workspace_bytes, void* stream);

#ifdef __cplusplus
}
#endif
#endif
