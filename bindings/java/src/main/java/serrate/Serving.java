package serrate;

/** What generating text needs beside {@link Attention}: KV caches, rotary embedding and merging partial results. */
public final class Serving {
  private Serving() {}

  /**
   * A result of {@link Attention#forward}.
   *
   * @param out what it returned
   * @param lse the log-sum-exp that it wrote
   */
  public record Result(Tensor out, Tensor lse) implements AutoCloseable {
    /** Closes both tensors. */
    @Override
    public void close() {
      out.close();
      lse.close();
    }
  }

  /** The options of {@link Serving#rotary}. Its output may be x. */
  public static final class RotaryOptions extends CallOptions<RotaryOptions> {
    private Tensor offsets;
    private Tensor lengths;
    private Tensor startPositions;
    private boolean inverse;

    /** Selects every default. */
    public RotaryOptions() {}

    /** See {@link Attention.Options#qOffsets(Tensor)}. */
    public RotaryOptions offsets(Tensor offsets) {
      this.offsets = offsets;
      return this;
    }

    /** See {@link Attention.Options#qLengths(Tensor)}. */
    public RotaryOptions lengths(Tensor lengths) {
      this.lengths = lengths;
      return this;
    }

    /** Gives [batch], int32 or int64: the position of each sequence's first token; by default, 0. */
    public RotaryOptions startPositions(Tensor startPositions) {
      this.startPositions = startPositions;
      return this;
    }

    /** Rotates the other way, which is also the gradient. */
    public RotaryOptions inverse(boolean inverse) {
      this.inverse = inverse;
      return this;
    }
  }

  /** The options of {@link Serving#appendToCache}. Its output is the rotated queries, and may be q. */
  public static final class AppendOptions extends CallOptions<AppendOptions> {
    private Tensor offsets;
    private Tensor lengths;
    private Rotation rotation = Rotation.NONE;
    private Tensor q;
    private Tensor newLengths;

    /** Selects every default. */
    public AppendOptions() {}

    /** See {@link Attention.Options#qOffsets(Tensor)}. */
    public AppendOptions offsets(Tensor offsets) {
      this.offsets = offsets;
      return this;
    }

    /** See {@link Attention.Options#qLengths(Tensor)}. */
    public AppendOptions lengths(Tensor lengths) {
      this.lengths = lengths;
      return this;
    }

    /** Rotates the keys on their way, each by its position in the cache. */
    public AppendOptions rotation(Rotation rotation) {
      this.rotation = rotation == null ? Rotation.NONE : rotation;
      return this;
    }

    /** Gives the new tokens' queries, which are rotated alike. */
    public AppendOptions q(Tensor q) {
      this.q = q;
      return this;
    }

    /** Gives a tensor for the advanced lengths; the cache's then stay as they are, for the next layer. */
    public AppendOptions newLengths(Tensor newLengths) {
      this.newLengths = newLengths;
      return this;
    }
  }

  /**
   * Applies rotary embedding to x, which is packed or padded like q of {@link Attention#forward}.
   *
   * @return x's type and shape. A row that belongs to no sequence is zero.
   */
  public static Tensor rotary(Stream stream, Tensor x, Rotation rotation, RotaryOptions options) {
    try (var call = new Call(stream); var args = new SerrateRotaryArgs()) {
      Tensor out = call.output(options.out, x.dtype(), x.shape());
      args.setX(call.use(x));
      args.setOut(call.use(out));
      args.setCos(call.use(rotation.cos()));
      args.setSin(call.use(rotation.sin()));
      args.setOffsets(call.use(options.offsets));
      args.setLengths(call.use(options.lengths));
      args.setStartPositions(call.use(options.startPositions));
      args.setStatus(call.use(options.status));
      args.setInterleaved(Call.flag(rotation.interleaved()));
      args.setInverse(Call.flag(options.inverse));
      call.run(Native::serrateRotaryWorkspaceSize, Native::serrateRotary, args);
      return out;
    }
  }

  /**
   * Writes each sequence's new keys and values after those that it has, and advances the cache's lengths. k and v are
   * packed or padded like q of {@link Attention#forward}. An append past the capacity or the rotation's tables, or to a
   * bad page, is a fault and writes nothing.
   *
   * @return the rotated queries, or null if there are none
   */
  public static Tensor appendToCache(Stream stream, Tensor k, Tensor v, KVCache cache, AppendOptions options) {
    try (var call = new Call(stream); var args = new SerrateAppendToCacheArgs()) {
      Tensor q = options.q;
      Tensor rotated = q == null ? options.out : call.output(options.out, q.dtype(), q.shape());
      args.setK(call.use(k));
      args.setV(call.use(v));
      args.setKCache(call.use(cache.k()));
      args.setVCache(call.use(cache.v()));
      args.setCacheLengths(call.use(cache.lengths()));
      args.setNewCacheLengths(call.use(cache.advanced(options.newLengths)));
      args.setPageTable(call.use(cache.pageTable()));
      args.setKScale(call.use(cache.kScale()));
      args.setVScale(call.use(cache.vScale()));
      args.setOffsets(call.use(options.offsets));
      args.setLengths(call.use(options.lengths));
      args.setCos(call.use(options.rotation.cos()));
      args.setSin(call.use(options.rotation.sin()));
      args.setQ(call.use(q));
      args.setQOut(call.use(rotated));
      args.setStatus(call.use(options.status));
      args.setInterleaved(Call.flag(options.rotation.interleaved()));
      call.run(Native::serrateAppendToCacheWorkspaceSize, Native::serrateAppendToCache, args);
      return rotated;
    }
  }

  /** Joins two results for the same queries over different keys. A row whose log-sum-exp is -Infinity adds nothing. */
  public static Result merge(Stream stream, Result a, Result b) {
    return merge(stream, a, b, new Result(null, null));
  }

  /** The same, into tensors that may be those of {@code a}. It makes those that are null. */
  public static Result merge(Stream stream, Result a, Result b, Result into) {
    try (var call = new Call(stream); var args = new SerrateMergeAttentionArgs()) {
      Tensor out = call.output(into.out, a.out.dtype(), a.out.shape());
      Tensor lse = call.output(into.lse, DType.FLOAT32, a.lse.shape());
      args.setOutA(call.use(a.out));
      args.setLseA(call.use(a.lse));
      args.setOutB(call.use(b.out));
      args.setLseB(call.use(b.lse));
      args.setOut(call.use(out));
      args.setLse(call.use(lse));
      call.run(Native::serrateMergeAttentionWorkspaceSize, Native::serrateMergeAttention, args);
      return new Result(out, lse);
    }
  }
}
