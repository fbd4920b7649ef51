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
    /** Selects every default. */
    public RotaryOptions() {}

    /** See {@link Attention.Options#qOffsets(Tensor)}. */
    public RotaryOptions offsets(Tensor offsets) {
      return fields.set("offsets", offsets);
    }

    /** See {@link Attention.Options#qLengths(Tensor)}. */
    public RotaryOptions lengths(Tensor lengths) {
      return fields.set("lengths", lengths);
    }

    /** Gives [batch], int32 or int64: the position of each sequence's first token; by default, 0. */
    public RotaryOptions startPositions(Tensor startPositions) {
      return fields.set("start_positions", startPositions);
    }

    /** Rotates the other way, which is also the gradient. */
    public RotaryOptions inverse(boolean inverse) {
      return fields.set("inverse", inverse);
    }
  }

  /** The options of {@link Serving#appendToCache}. Its output is the rotated queries, and may be q. */
  public static final class AppendOptions extends CallOptions<AppendOptions> {
    private Tensor newLengths;

    /** Selects every default. */
    public AppendOptions() {}

    /** See {@link Attention.Options#qOffsets(Tensor)}. */
    public AppendOptions offsets(Tensor offsets) {
      return fields.set("offsets", offsets);
    }

    /** See {@link Attention.Options#qLengths(Tensor)}. */
    public AppendOptions lengths(Tensor lengths) {
      return fields.set("lengths", lengths);
    }

    /** Rotates the keys on their way, each by its position in the cache. */
    public AppendOptions rotation(Rotation rotation) {
      return fields.setAll((rotation == null ? Rotation.NONE : rotation).fields());
    }

    /** Gives the new tokens' queries, which are rotated alike. */
    public AppendOptions q(Tensor q) {
      return fields.set("q", q);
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
    return new Operation("rotary", options.fields).set("x", x).setAll(rotation.fields()).run(stream, "out");
  }

  /**
   * Writes each sequence's new keys and values after those that it has, and advances the cache's lengths. k and v are
   * packed or padded like q of {@link Attention#forward}. An append past the capacity or the rotation's tables, or to a
   * bad page, is a fault and writes nothing. For a latent cache, v is null or a view of k's first columns.
   *
   * @return the rotated queries, or null if there are none
   */
  public static Tensor appendToCache(Stream stream, Tensor k, Tensor v, KVCache cache, AppendOptions options) {
    return new Operation("append_to_cache", options.fields)
        .set("k", k)
        .set("v", v)
        .setAll(cache.fields(options.newLengths))
        .run(stream, "q_out");
  }

  /** Joins two results for the same queries over different keys. A row whose log-sum-exp is -Infinity adds nothing. */
  public static Result merge(Stream stream, Result a, Result b) {
    return merge(stream, a, b, new Result(null, null));
  }

  /** The same, into tensors that may be those of {@code a}. It makes those that are null. */
  public static Result merge(Stream stream, Result a, Result b, Result into) {
    var operation = new Operation("merge_attention")
                        .set("out_a", a.out)
                        .set("lse_a", a.lse)
                        .set("out_b", b.out)
                        .set("lse_b", b.lse);
    Tensor[] merged = operation.output("out", into.out).output("lse", into.lse).run(stream);
    return new Result(merged[0], merged[1]);
  }
}
