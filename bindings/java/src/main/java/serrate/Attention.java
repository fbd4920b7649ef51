package serrate;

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
    Tensor qOffsets;
    Tensor kvOffsets;
    Tensor qLengths;
    Tensor kvLengths;
    double scale;
    double softcap;
    boolean causal;
    Align align = Align.BOTTOM_RIGHT;
    Tensor bias;
    Tensor blockBias;
    Tensor relativeBias;
    Tensor alibiSlopes;
    Tensor sinks;
    Tensor pageTable;
    Tensor kScale;
    Tensor vScale;
    private boolean batchInvariant;
    boolean allowTf32;
    private Tensor lse;
    long leftSpan;
    long rightSpan;
    Dropout dropout;

    /** Selects every default. */
    public Options() {}

    /**
     * Gives [batch + 1], int32 or int64: packed sequence b has the rows from entry b up to entry b + 1. Without offsets
     * a packed tensor is one sequence.
     */
    public Options qOffsets(Tensor qOffsets) {
      this.qOffsets = qOffsets;
      return this;
    }

    /** Gives the offsets of k and v; by default, those of q. */
    public Options kvOffsets(Tensor kvOffsets) {
      this.kvOffsets = kvOffsets;
      return this;
    }

    /** Gives [batch], int32 or int64: the rows in use of each sequence. */
    public Options qLengths(Tensor qLengths) {
      this.qLengths = qLengths;
      return this;
    }

    /** Gives the lengths of k and v; by default those of q, if there are no kvOffsets and q and k are stored alike. */
    public Options kvLengths(Tensor kvLengths) {
      this.kvLengths = kvLengths;
      return this;
    }

    /** Sets the scale of the products; by default, 1 / sqrt(dim). */
    public Options scale(double scale) {
      this.scale = Call.explicit(scale);
      return this;
    }

    /** With c above 0, turns each scaled product s into c * tanh(s / c). */
    public Options softcap(double softcap) {
      this.softcap = softcap;
      return this;
    }

    /** Keeps the keys up to the query's position. */
    public Options causal(boolean causal) {
      this.causal = causal;
      return this;
    }

    /** Sets where the queries stand among the keys; by default, {@link Align#BOTTOM_RIGHT}. */
    public Options align(Align align) {
      this.align = align;
      return this;
    }

    /**
     * Gives a tensor that broadcasts to [batch, heads, queries, keys]. Of q's type or float32 it is added to the
     * scores; as bool, false hides the key.
     */
    public Options bias(Tensor bias) {
      this.bias = bias;
      return this;
    }

    /** Gives [elements] or [heads, elements], typed like the bias: an Lq x Lk block for each sequence, end to end. */
    public Options blockBias(Tensor blockBias) {
      this.blockBias = blockBias;
      return this;
    }

    /**
     * Gives [2R + 1] or [heads, 2R + 1]. Entry R + d is added where key j is d past the query's position; greater
     * distances take the nearer end.
     */
    public Options relativeBias(Tensor relativeBias) {
      this.relativeBias = relativeBias;
      return this;
    }

    /** Gives [heads] or [batch, heads], float32. The slope times the key's distance is subtracted from each score. */
    public Options alibiSlopes(Tensor alibiSlopes) {
      this.alibiSlopes = alibiSlopes;
      return this;
    }

    /** Gives [heads]: a score that joins the softmax's denominator only. */
    public Options sinks(Tensor sinks) {
      this.sinks = sinks;
      return this;
    }

    /** Gives a dropout of the weights. The log-sum-exp does not change. */
    public Options dropout(Dropout dropout) {
      this.dropout = dropout;
      return this;
    }

    /** Makes k and v a paged cache, whose key counts are kvLengths. See {@link KVCache}. */
    public Options pageTable(Tensor pageTable) {
      this.pageTable = pageTable;
      return this;
    }

    /** Gives the scales of an FP8 k. See {@link KVCache}. */
    public Options kScale(Tensor kScale) {
      this.kScale = kScale;
      return this;
    }

    /** Gives the scales of an FP8 v. */
    public Options vScale(Tensor vScale) {
      this.vScale = vScale;
      return this;
    }

    /** Gives a sequence's result the same bits whatever else is in the batch. */
    public Options batchInvariant(boolean batchInvariant) {
      this.batchInvariant = batchInvariant;
      return this;
    }

    /** Lets a GPU round float32 operands to TF32, which is faster. */
    public Options allowTf32(boolean allowTf32) {
      this.allowTf32 = allowTf32;
      return this;
    }

    /**
     * Gives a float32 tensor that receives the log-sum-exp of each row: [heads, tokens], or [batch, heads, tokens] if q
     * is padded.
     */
    public Options lse(Tensor lse) {
      this.lse = lse;
      return this;
    }

    /**
     * Keeps the keys from {@code left} before the query's position to {@code right} after it, both included. Either may
     * be {@link Attention#UNBOUNDED}.
     */
    public Options window(int left, int right) {
      leftSpan = spanOf(left, "left");
      rightSpan = spanOf(right, "right");
      return this;
    }
  }

  /** The options of {@link Attention#padded}. */
  public static final class PaddedOptions extends CallOptions<PaddedOptions> {
    private Tensor mask;
    private double scale;
    private boolean causal;
    private long preCacheLength;
    private boolean allowTf32;

    /** Selects every default. */
    public PaddedOptions() {}

    /** Gives a tensor like that of {@link Options#bias(Tensor)}. */
    public PaddedOptions mask(Tensor mask) {
      this.mask = mask;
      return this;
    }

    /** Sets the scale of the products; by default, 1 / sqrt(dim). */
    public PaddedOptions scale(double scale) {
      this.scale = Call.explicit(scale);
      return this;
    }

    /** Lets query i see the keys up to i. Neither the lengths nor the pre-cache move the diagonal. */
    public PaddedOptions causal(boolean causal) {
      this.causal = causal;
      return this;
    }

    /** Adds to the key count of each sequence that has a query. k and v hold those rows. */
    public PaddedOptions preCacheLength(long preCacheLength) {
      this.preCacheLength = preCacheLength;
      return this;
    }

    /** Lets a GPU round float32 operands to TF32, which is faster. */
    public PaddedOptions allowTf32(boolean allowTf32) {
      this.allowTf32 = allowTf32;
      return this;
    }
  }

  /**
   * Computes softmax(scale * q * k) * v for each sequence and head. Each tensor is packed, as [tokens, heads, dim] with
   * offsets, or padded, as [batch, tokens, heads, dim] with lengths. k and v may have fewer heads than q.
   *
   * @return q's type and shape, with v's last size. A row that sees no key, or belongs to no sequence, is zero.
   */
  public static Tensor forward(Stream stream, Tensor q, Tensor k, Tensor v, Options options) {
    try (var call = new Call(stream); var args = new SerrateAttentionArgs()) {
      Tensor out = call.output(options.out, q.dtype(), q.shapeWith(-1, v.sizeOrZero(-1)));
      args.setQ(call.use(q));
      args.setK(call.use(k));
      args.setV(call.use(v));
      args.setOut(call.use(out));
      args.setLse(call.use(options.lse));
      args.setQOffsets(call.use(options.qOffsets));
      args.setKvOffsets(call.use(options.kvOffsets));
      args.setQLengths(call.use(options.qLengths));
      args.setKvLengths(call.use(options.kvLengths));
      args.setBias(call.use(options.bias));
      args.setBlockBias(call.use(options.blockBias));
      args.setRelativeBias(call.use(options.relativeBias));
      args.setAlibiSlopes(call.use(options.alibiSlopes));
      args.setSinks(call.use(options.sinks));
      args.setPageTable(call.use(options.pageTable));
      args.setKScale(call.use(options.kScale));
      args.setVScale(call.use(options.vScale));
      args.setStatus(call.use(options.status));
      args.setScale(options.scale);
      args.setSoftcap(options.softcap);
      args.setLeftSpan(options.leftSpan);
      args.setRightSpan(options.rightSpan);
      args.setCausal(Call.flag(options.causal));
      args.setAlign(options.align.value);
      args.setBatchInvariant(Call.flag(options.batchInvariant));
      args.setAllowTf32(Call.flag(options.allowTf32));
      Dropout.describe(call, args, options.dropout);
      call.run(Native::serrateAttentionWorkspaceSize, Native::serrateAttention, args);
      return out;
    }
  }

  /**
   * Has the meaning of Paddle's variable_length_memory_efficient_attention. q, k and v are [batch, heads, tokens, dim],
   * and the lengths are [batch] or [batch, 1].
   *
   * @return q's type and shape, with v's last size. Padding rows are zero.
   */
  public static Tensor padded(
      Stream stream, Tensor q, Tensor k, Tensor v, Tensor qLengths, Tensor kvLengths, PaddedOptions options) {
    try (var call = new Call(stream); var args = new SerratePaddedAttentionArgs()) {
      Tensor out = call.output(options.out, q.dtype(), q.shapeWith(-1, v.sizeOrZero(-1)));
      args.setQ(call.use(q));
      args.setK(call.use(k));
      args.setV(call.use(v));
      args.setOut(call.use(out));
      args.setQLengths(call.use(qLengths));
      args.setKvLengths(call.use(kvLengths));
      args.setMask(call.use(options.mask));
      args.setStatus(call.use(options.status));
      args.setScale(options.scale);
      args.setPreCacheLength(options.preCacheLength);
      args.setCausal(Call.flag(options.causal));
      args.setAllowTf32(Call.flag(options.allowTf32));
      call.run(Native::serratePaddedAttentionWorkspaceSize, Native::serratePaddedAttention, args);
      return out;
    }
  }

  // A span counts the query's own position too, so that 0 can mean no limit.
  static long spanOf(int side, String name) {
    if (side < UNBOUNDED) {
      throw SerrateException.invalid("the window's %s is %d; each side must be UNBOUNDED or at least 0", name, side);
    }
    return side + 1L;
  }
}
