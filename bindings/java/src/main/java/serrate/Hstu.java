package serrate;

/**
 * HSTU, the attention of generative recommenders.
 *
 * <p>A sequence's keys are its contextual tokens, its history, and then its targets. A contextual token sees every key
 * but the targets. The history sees the keys up to itself. A target sees every key but the targets, and those of its
 * own group up to itself.
 */
public final class Hstu {
  private Hstu() {}

  /** The options of {@link Hstu#attention}. */
  public static final class Options extends CallOptions<Options> {
    /** Takes the model's constant, usually 1 / its longest length, and selects every other default. */
    public Options(double scale) {
      fields.set("scale", Call.explicit(scale));
    }

    /** Gives [batch + 1], int32 or int64, as for attention. Without offsets q is one sequence. */
    public Options qOffsets(Tensor qOffsets) {
      return fields.set("q_offsets", qOffsets);
    }

    /** Gives the offsets of k and v; by default, those of q. The queries are the last positions of the keys. */
    public Options kvOffsets(Tensor kvOffsets) {
      return fields.set("kv_offsets", kvOffsets);
    }

    /** Sets what multiplies a score before SiLU; by default, 1 / sqrt(dim). */
    public Options alpha(double alpha) {
      return fields.set("alpha", Call.explicit(alpha));
    }

    /** Gives [batch], int32 or int64: how many of each sequence's first keys are contextual. */
    public Options contexts(Tensor contexts) {
      return fields.set("contexts", contexts);
    }

    /** Sets one such count for every sequence that is not empty. */
    public Options contextCount(long contextCount) {
      return fields.set("context_count", contextCount);
    }

    /** Gives [batch], int32 or int64: how many of each sequence's last keys are targets. */
    public Options targets(Tensor targets) {
      return fields.set("targets", targets);
    }

    /** Sets one such count for every sequence that is not empty. */
    public Options targetCount(long targetCount) {
      return fields.set("target_count", targetCount);
    }

    /** Puts the targets in groups of this many, from the first on; by default, 1. */
    public Options targetGroupSize(long targetGroupSize) {
      return fields.set("target_group_size", targetGroupSize);
    }

    /**
     * If positive, lets a query that is not contextual see only so many positions before its own. The targets share one
     * position, and so do the contextual tokens.
     */
    public Options window(long window) {
      return fields.set("window", window);
    }

    /** If positive, frees the last so many rows of the history from the window, and the targets too. */
    public Options fullAttentionRows(long fullAttentionRows) {
      return fields.set("full_attention_rows", fullAttentionRows);
    }

    /**
     * Gives [2R + 1] or [heads, 2R + 1], finite. Entry R + d is added where the key stands d after the query; greater
     * distances take the nearer end.
     */
    public Options positionBias(Tensor positionBias) {
      return fields.set("position_bias", positionBias);
    }

    /**
     * Gives [buckets] or [heads, buckets]. Where a query and a key are d apart in time, entry floor(ln(max(|d|, 1)) /
     * 0.301) is added, or the last if there are fewer.
     */
    public Options timeBias(Tensor timeBias) {
      return fields.set("time_bias", timeBias);
    }

    /** Gives each key's time, as int32 or int64. */
    public Options timestamps(Tensor timestamps) {
      return fields.set("timestamps", timestamps);
    }

    /** Gives each query's time; by default that of the next key, and for a sequence's last one its own. */
    public Options qTimestamps(Tensor qTimestamps) {
      return fields.set("q_timestamps", qTimestamps);
    }

    /** Lets a GPU round float32 operands to TF32, which is faster. */
    public Options allowTf32(boolean allowTf32) {
      return fields.set("allow_tf32", allowTf32);
    }
  }

  /** The options of {@link Hstu#attentionBackward}. */
  public static final class BackwardOptions {
    final Fields<BackwardOptions> fields = new Fields<>(this);
    private final Options forward;

    /** Takes the forward call's options. Their out and status are not used. */
    public BackwardOptions(Options forward) {
      this.forward = forward;
    }

    /** Makes the same call give the same bits. The CPU always does. */
    public BackwardOptions deterministic(boolean deterministic) {
      return fields.set("deterministic", deterministic);
    }

    /** Gives the tensor that receives the gradient of q, in place of a new one. */
    public BackwardOptions gradQ(Tensor gradQ) {
      return fields.set("grad_q", gradQ);
    }

    /** Gives the tensor that receives the gradient of k, in place of a new one. */
    public BackwardOptions gradK(Tensor gradK) {
      return fields.set("grad_k", gradK);
    }

    /** Gives the tensor that receives the gradient of v, in place of a new one. */
    public BackwardOptions gradV(Tensor gradV) {
      return fields.set("grad_v", gradV);
    }

    /** Gives a contiguous float32 tensor, shaped like the position bias, that receives its gradient. */
    public BackwardOptions gradPositionBias(Tensor gradPositionBias) {
      return fields.set("grad_position_bias", gradPositionBias);
    }

    /** Gives a contiguous float32 tensor, shaped like the time bias, that receives its gradient. */
    public BackwardOptions gradTimeBias(Tensor gradTimeBias) {
      return fields.set("grad_time_bias", gradTimeBias);
    }

    /** Gives a tensor that receives the fault; see {@link CallOptions#status(Tensor)}. */
    public BackwardOptions status(Tensor status) {
      return fields.set("status", status);
    }
  }

  /**
   * Computes scale * silu(alpha * (q * k + biases)) * v over the visible pairs of packed sequences, which are [tokens,
   * heads, dim]. k and v may have fewer heads than q.
   *
   * @return q's type and shape, with v's last size. A row that belongs to no sequence is zero.
   */
  public static Tensor attention(Stream stream, Tensor q, Tensor k, Tensor v, Options options) {
    return new Operation("hstu_attention", options.fields).set("q", q).set("k", k).set("v", v).run(stream, "out");
  }

  /** Returns the gradients of {@link #attention}, whose result it does not need. */
  public static AttentionBackward.Gradients attentionBackward(
      Stream stream, Tensor gradOut, Tensor q, Tensor k, Tensor v, BackwardOptions options) {
    var operation = new Operation("hstu_attention_backward", options.forward.fields).without("status");
    operation.setAll(options.fields.values).set("grad_out", gradOut).set("q", q).set("k", k).set("v", v);
    Tensor[] gradients = operation.outputs("grad_q", "grad_k", "grad_v").run(stream);
    return new AttentionBackward.Gradients(gradients[0], gradients[1], gradients[2]);
  }
}
