package serrate;

import java.util.Map;

/** Attention over sequences of unequal length. */
public final class Attention {
  /** A side of a window that has no limit. */
  public static final int UNBOUNDED = -1;

  private Attention() {}

  /** Where query i of a sequence with Lq queries and Lk keys stands among the keys: its position. */
  public enum Align {
    /** At i + Lk - Lq: the last query stands at the last key. */
    BOTTOM_RIGHT(Native.SERRATE_ALIGN_BOTTOM_RIGHT),
    /** At i. */
    TOP_LEFT(Native.SERRATE_ALIGN_TOP_LEFT);

    final int value;

    Align(int value) {
      this.value = value;
    }
  }

  /** The options of {@link Attention#forward}. */
  public static final class Options extends CallOptions<Options> {
    private DType dtype;

    /** Selects every default. */
    public Options() {}

    /**
     * Gives [batch + 1], int32 or int64: packed sequence b has the rows from entry b up to entry b + 1. Without offsets
     * a packed tensor is one sequence.
     */
    public Options qOffsets(Tensor qOffsets) {
      return fields.set("q_offsets", qOffsets);
    }

    /** Gives the offsets of k and v; by default, those of q. */
    public Options kvOffsets(Tensor kvOffsets) {
      return fields.set("kv_offsets", kvOffsets);
    }

    /** Gives [batch], int32 or int64: the rows in use of each sequence. */
    public Options qLengths(Tensor qLengths) {
      return fields.set("q_lengths", qLengths);
    }

    /** Gives the lengths of k and v; by default those of q, if there are no kvOffsets and q and k are stored alike. */
    public Options kvLengths(Tensor kvLengths) {
      return fields.set("kv_lengths", kvLengths);
    }

    /** Sets the scale of the products; by default, 1 / sqrt(dim). */
    public Options scale(double scale) {
      return fields.set("scale", Call.explicit(scale));
    }

    /** With c above 0, turns each scaled product s into c * tanh(s / c). */
    public Options softcap(double softcap) {
      return fields.set("softcap", softcap);
    }

    /** Keeps the keys up to the query's position. */
    public Options causal(boolean causal) {
      return fields.set("causal", causal);
    }

    /** Sets where the queries stand among the keys; by default, {@link Align#BOTTOM_RIGHT}. */
    public Options align(Align align) {
      return fields.set("align", align.value);
    }

    /**
     * Gives a tensor that broadcasts to [batch, heads, queries, keys]. Of q's type or float32 it is added to the
     * scores; as bool, false hides the key.
     */
    public Options bias(Tensor bias) {
      return fields.set("bias", bias);
    }

    /** Gives [elements] or [heads, elements], typed like the bias: an Lq x Lk block for each sequence, end to end. */
    public Options blockBias(Tensor blockBias) {
      return fields.set("block_bias", blockBias);
    }

    /**
     * Gives [2R + 1] or [heads, 2R + 1]. Entry R + d is added where key j is d past the query's position; greater
     * distances take the nearer end.
     */
    public Options relativeBias(Tensor relativeBias) {
      return fields.set("relative_bias", relativeBias);
    }

    /** Gives [heads] or [batch, heads], float32. The slope times the key's distance is subtracted from each score. */
    public Options alibiSlopes(Tensor alibiSlopes) {
      return fields.set("alibi_slopes", alibiSlopes);
    }

    /** Gives [heads]: a score that joins the softmax's denominator only. */
    public Options sinks(Tensor sinks) {
      return fields.set("sinks", sinks);
    }

    /** Gives a dropout of the weights. The log-sum-exp does not change. */
    public Options dropout(Dropout dropout) {
      return fields.set("dropout", dropout);
    }

    /** Makes k and v a paged cache, whose key counts are kvLengths. See {@link KVCache}. */
    public Options pageTable(Tensor pageTable) {
      return fields.set("page_table", pageTable);
    }

    /** Gives [1] or [heads], float32: an FP8 q stands for q * qScale. By default, 1. k and v are then FP8 too. */
    public Options qScale(Tensor qScale) {
      return fields.set("q_scale", qScale);
    }

    /**
     * Sets the type of a new result for an FP8 q: float32, float16 or bfloat16. By default it is the last, unless a
     * bias or the sinks are float16. "q's type" then means this one.
     */
    public Options dtype(DType dtype) {
      this.dtype = dtype;
      return this;
    }

    /** Gives the scales of an FP8 k. See {@link KVCache}. */
    public Options kScale(Tensor kScale) {
      return fields.set("k_scale", kScale);
    }

    /** Gives the scales of an FP8 v. */
    public Options vScale(Tensor vScale) {
      return fields.set("v_scale", vScale);
    }

    /** Gives a sequence's result the same bits whatever else is in the batch. */
    public Options batchInvariant(boolean batchInvariant) {
      return fields.set("batch_invariant", batchInvariant);
    }

    /** Lets a GPU round float32 operands to TF32, which is faster. */
    public Options allowTf32(boolean allowTf32) {
      return fields.set("allow_tf32", allowTf32);
    }

    /**
     * Gives a float32 tensor that receives the log-sum-exp of each row: [heads, tokens], or [batch, heads, tokens] if q
     * is padded.
     */
    public Options lse(Tensor lse) {
      return fields.set("lse", lse);
    }

    /**
     * Keeps the keys from {@code left} before the query's position to {@code right} after it, both included. Either may
     * be {@link Attention#UNBOUNDED}.
     */
    public Options window(int left, int right) {
      return fields.setAll(spans(left, right));
    }
  }

  /** The options of {@link Attention#padded}. */
  public static final class PaddedOptions extends CallOptions<PaddedOptions> {
    /** Selects every default. */
    public PaddedOptions() {}

    /** Gives a tensor like that of {@link Options#bias(Tensor)}. */
    public PaddedOptions mask(Tensor mask) {
      return fields.set("mask", mask);
    }

    /** Sets the scale of the products; by default, 1 / sqrt(dim). */
    public PaddedOptions scale(double scale) {
      return fields.set("scale", Call.explicit(scale));
    }

    /** Lets query i see the keys up to i. Neither the lengths nor the pre-cache move the diagonal. */
    public PaddedOptions causal(boolean causal) {
      return fields.set("causal", causal);
    }

    /** Adds to the key count of each sequence that has a query. k and v hold those rows. */
    public PaddedOptions preCacheLength(long preCacheLength) {
      return fields.set("pre_cache_length", preCacheLength);
    }

    /** Lets a GPU round float32 operands to TF32, which is faster. */
    public PaddedOptions allowTf32(boolean allowTf32) {
      return fields.set("allow_tf32", allowTf32);
    }
  }

  /**
   * Computes softmax(scale * q * k) * v for each sequence and head. Each tensor is packed, as [tokens, heads, dim] with
   * offsets, or padded, as [batch, tokens, heads, dim] with lengths. k and v may have fewer heads than q. v may be a
   * view of k's first columns, as in latent attention.
   *
   * @return q's type and shape, with v's last size. A row that sees no key, or belongs to no sequence, is zero.
   */
  public static Tensor forward(Stream stream, Tensor q, Tensor k, Tensor v, Options options) {
    return new Operation("attention", options.fields)
        .set("q", q)
        .set("k", k)
        .set("v", v)
        .dtype(options.dtype)
        .run(stream, "out");
  }

  /**
   * Has the meaning of Paddle's variable_length_memory_efficient_attention. q, k and v are [batch, heads, tokens, dim],
   * and the lengths are [batch] or [batch, 1].
   *
   * @return q's type and shape, with v's last size. Padding rows are zero.
   */
  public static Tensor padded(
      Stream stream, Tensor q, Tensor k, Tensor v, Tensor qLengths, Tensor kvLengths, PaddedOptions options) {
    return new Operation("padded_attention", options.fields)
        .set("q", q)
        .set("k", k)
        .set("v", v)
        .set("q_lengths", qLengths)
        .set("kv_lengths", kvLengths)
        .run(stream, "out");
  }

  static Map<String, Object> spans(int left, int right) {
    return Map.of("left_span", spanOf(left, "left"), "right_span", spanOf(right, "right"));
  }

  // A span counts the query's own position too, so that 0 can mean no limit.
  private static long spanOf(int side, String name) {
    if (side < UNBOUNDED) {
      throw SerrateException.invalid("the window's %s is %d; each side must be UNBOUNDED or at least 0", name, side);
    }
    return side + 1L;
  }
}
