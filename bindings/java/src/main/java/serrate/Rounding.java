package serrate;

/** Rounding to a number of decimal places. */
public final class Rounding {
  private Rounding() {}

  /** Where a value goes that lies halfway between two results. */
  public enum Ties {
    /** Away from zero: 2.5 gives 3. */
    AWAY(Native.SERRATE_TIES_AWAY),
    /** To the even one: 2.5 gives 2. */
    EVEN(Native.SERRATE_TIES_EVEN);

    private final int value;

    Ties(int value) {
      this.value = value;
    }
  }

  /** The options of {@link Rounding#round}. */
  public static final class Options {
    private int decimals;
    private Ties ties = Ties.AWAY;
    private Tensor out;

    /** Selects every default. */
    public Options() {}

    /** Sets the places that are kept: 2 rounds to hundredths, and -2 to hundreds. */
    public Options decimals(int decimals) {
      this.decimals = decimals;
      return this;
    }

    /** Sets the rule for ties; by default, {@link Ties#AWAY}. */
    public Options ties(Ties ties) {
      this.ties = ties;
      return this;
    }

    /** Gives the tensor that receives the result, in place of a new one. It may be x. */
    public Options out(Tensor out) {
      this.out = out;
      return this;
    }
  }

  /**
   * Rounds each element of x, which is of a float type, int32 or int64. A result beyond the type's range becomes the
   * nearest finite value.
   */
  public static Tensor round(Stream stream, Tensor x, Options options) {
    try (var call = new Call(stream); var args = new SerrateRoundArgs()) {
      Tensor out = call.output(options.out, x.dtype(), x.shape());
      args.setX(call.use(x));
      args.setOut(call.use(out));
      args.setDecimals(options.decimals);
      args.setTies(options.ties.value);
      call.run(Native::serrateRoundWorkspaceSize, Native::serrateRound, args);
      return out;
    }
  }
}
