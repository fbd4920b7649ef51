package serrate;

import java.util.HashMap;
import java.util.Map;

/**
 * One layer's keys and values, in tensors that the caller owns.
 *
 * @param k [batch, capacity, kv_heads, dim], or with a page table [pages, page_size, kv_heads, dim]; of the keys' type,
 *     or {@link DType#FLOAT8_E4M3}
 * @param v the same for the values. In a latent cache it is a view of k's first columns, and vScale is kScale.
 * @param lengths [batch], int32 or int64: the keys that each sequence has
 * @param pageTable null, or [batch, columns], int32 or int64: key j of sequence b is row j % page_size of the page at
 *     [b, j / page_size]
 * @param kScale null for 1, or [1] or [kv_heads], float32: an FP8 cache holds k / kScale
 * @param vScale the same for the values
 */
public record KVCache(Tensor k, Tensor v, Tensor lengths, Tensor pageTable, Tensor kScale, Tensor vScale) {
  static final KVCache NONE = new KVCache(null, null, null);

  /** Describes a contiguous cache without scales. */
  public KVCache(Tensor k, Tensor v, Tensor lengths) {
    this(k, v, lengths, null, null, null);
  }

  /** Returns the fields of an append, which advances the cache's own lengths unless it is given new ones. */
  Map<String, Object> fields(Tensor newLengths) {
    Map<String, Object> fields = new HashMap<>();
    fields.put("k_cache", k);
    fields.put("v_cache", v);
    fields.put("cache_lengths", lengths);
    fields.put("new_cache_lengths", newLengths != null ? newLengths : lengths);
    fields.put("page_table", pageTable);
    fields.put("k_scale", kScale);
    fields.put("v_scale", vScale);
    return fields;
  }
}
