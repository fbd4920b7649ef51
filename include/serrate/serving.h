/** What generating text needs beside serrate_attention(): writing to a KV cache, rotary embedding, and joining results
 *  that were computed over different keys.
 *
 *  A cache is two tensors that the caller owns, for keys and for values. It is either
 *    contiguous  [batch, capacity, kv_heads, dim], or
 *    paged       [pages, page_size, kv_heads, dim], with a page_table [batch, columns] of int32 or int64: key j of
 *                sequence b is row j % page_size of page page_table[b, j / page_size].
 *  The last axis is contiguous; other strides are free. Its type is that of the keys, or SERRATE_DTYPE_FLOAT8_E4M3. */
#ifndef SERRATE_SERVING_H
#define SERRATE_SERVING_H

#include "serrate/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Arguments of serrate_rotary().
 *
 *  At position p, pair n of a head, (a, b), becomes (a cos[p, n] - b sin[p, n], a sin[p, n] + b cos[p, n]). Pair n is
 *  channels n and n + pairs, or 2n and 2n + 1 if interleaved. Channels from 2 * pairs on are copied. */
typedef struct serrate_rotary_args {
  int64_t struct_size; /**< sizeof(serrate_rotary_args), as the caller compiled it. */
  /** [tokens, heads, dim] (packed) or [batch, tokens, heads, dim] (padded); float32, float16 or bfloat16. dim is 1 to
   *  576, and the last axis is contiguous. */
  serrate_tensor x;
  /** Output, with the shape and type of x. It may be x itself. Rows that belong to no sequence are set to zero. */
  serrate_tensor out;
  serrate_tensor cos;     /**< [positions, pairs]; float32 or the type of x, with contiguous rows. 2 * pairs <= dim. */
  serrate_tensor sin;     /**< The same. */
  serrate_tensor offsets; /**< As q_offsets of serrate_attention_args. */
  serrate_tensor lengths; /**< As q_lengths. */
  /** Optional [batch]; int32 or int64: the position of each sequence's first token. By default, 0. */
  serrate_tensor start_positions;
  serrate_tensor status; /**< Optional output; see SERRATE_STATUS_SIZE. */
  int32_t interleaved;   /**< Not 0: a pair is two neighbouring channels. */
  int32_t inverse;       /**< Not 0: rotates the other way, which is also the gradient. */
} serrate_rotary_args;

/** The workspace that serrate_rotary() needs. No tensor is read, so addresses may be 0. @since 1.0 */
SERRATE_API serrate_error* serrate_rotary_workspace_size(serrate_context* context, const serrate_rotary_args* args,
                                                         int64_t* bytes);

/** Applies rotary embedding. A bad offset or length, or a position outside the tables, is a fault, and nothing is
 *  written. @since 1.0 */
SERRATE_API serrate_error* serrate_rotary(serrate_context* context, const serrate_rotary_args* args, void* workspace,
                                          int64_t workspace_bytes, void* stream);

/** Arguments of serrate_append_to_cache(). New token t of sequence b gets position cache_lengths[b] + t.
 *
 *  In a latent cache (since 1.1), v_cache is a view of k_cache's first columns, and only k is written. v is then absent
 *  or the same view of k, v_scale is k_scale itself, and cos and sin are absent. */
typedef struct serrate_append_to_cache_args {
  int64_t struct_size;
  serrate_tensor k;             /**< The new keys, as x of serrate_rotary_args. */
  serrate_tensor v;             /**< [..., kv_heads, value_dim], of k's type. */
  serrate_tensor k_cache;       /**< Output: only the new tokens' rows change. */
  serrate_tensor v_cache;       /**< The same, of k_cache's type. */
  serrate_tensor cache_lengths; /**< [batch]; int32 or int64: the keys that each sequence has before this call. */
  /** Optional output, shaped and typed like cache_lengths: the keys after it. It may be cache_lengths itself. */
  serrate_tensor new_cache_lengths;
  /** Optional, for a paged cache. Only the entries that new tokens fall in are read; no two may name one row. */
  serrate_tensor page_table;
  serrate_tensor offsets; /**< Of the new tokens, as q_offsets of serrate_attention_args. */
  serrate_tensor lengths; /**< As q_lengths. */
  /** Optional [1] or [kv_heads]; float32, for an FP8 cache only. It stores k / k_scale, rounded to nearest even and
   *  held within +-448. By default, 1. */
  serrate_tensor k_scale;
  serrate_tensor v_scale; /**< The same for v. */
  serrate_tensor cos;     /**< Optional, as in serrate_rotary_args: the keys are rotated on their way. */
  serrate_tensor sin;
  serrate_tensor q;      /**< Optional [..., heads, dim], of k's type and with cos: queries to rotate like the keys. */
  serrate_tensor q_out;  /**< Output for q, as `out` of serrate_rotary_args. */
  serrate_tensor status; /**< Optional output; see SERRATE_STATUS_SIZE. */
  int32_t interleaved;   /**< As in serrate_rotary_args. */
  int32_t reserved;      /**< Must be 0. */
} serrate_append_to_cache_args;

/** The workspace that serrate_append_to_cache() needs. @since 1.0 */
SERRATE_API serrate_error* serrate_append_to_cache_workspace_size(serrate_context* context,
                                                                  const serrate_append_to_cache_args* args,
                                                                  int64_t* bytes);

/** Writes each sequence's new keys and values after those that it has. An append past the capacity or the rotary
 *  tables, a bad page, offset or length, and a scale that is zero, subnormal or not finite are faults: then nothing is
 *  written, for any sequence. @since 1.0 */
SERRATE_API serrate_error* serrate_append_to_cache(serrate_context* context, const serrate_append_to_cache_args* args,
                                                   void* workspace, int64_t workspace_bytes, void* stream);

/** Arguments of serrate_merge_attention(). */
typedef struct serrate_merge_attention_args {
  int64_t struct_size;
  /** [tokens, heads, dim] or [batch, tokens, heads, dim], as serrate_attention() writes it. Each of out_a, out_b and
   *  out is float32, float16 or bfloat16, so a running result can be kept in float32. */
  serrate_tensor out_a;
  serrate_tensor lse_a; /**< float32; [heads, tokens] or [batch, heads, tokens]. */
  serrate_tensor out_b; /**< The result of the same queries over other keys. */
  serrate_tensor lse_b;
  serrate_tensor out; /**< Output. It may be out_a itself. */
  serrate_tensor lse; /**< Optional output. It may be lse_a itself. */
} serrate_merge_attention_args;

/** The workspace that serrate_merge_attention() needs. @since 1.0 */
SERRATE_API serrate_error* serrate_merge_attention_workspace_size(serrate_context* context,
                                                                  const serrate_merge_attention_args* args,
                                                                  int64_t* bytes);

/** Gives the result of attention over both sets of keys. A row whose log-sum-exp is -inf adds nothing, whatever its
 *  `out` holds; if both are, the result is zeros and -inf. Give sinks to one of the parts only. @since 1.0 */
SERRATE_API serrate_error* serrate_merge_attention(serrate_context* context, const serrate_merge_attention_args* args,
                                                   void* workspace, int64_t workspace_bytes, void* stream);

#ifdef __cplusplus
}
#endif
#endif
