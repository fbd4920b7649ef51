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
    final Fields<Options> fields = new Fields<>(this);

    /** Selects every default. */
    public Options() {}

    /** Sets the places that are kept: 2 rounds to hundredths, and -2 to hundreds. */
    public Options decimals(int decimals) {
      return fields.set("decimals", decimals);
    }

    /** Sets the rule for ties; by default, {@link Ties#AWAY}. */
    public Options ties(Ties ties) {
      return fields.set("ties", ties.value);
    }

    /** Gives the tensor that receives the result, in place of a new one. It may be x. */
    public Options out(Tensor out) {
      return fields.out(out);
    }
  }

  /**
   * Rounds each element of x, which is of a float type, int32 or int64. A result beyond the type's range becomes the
   * nearest finite value.
   */
  public static Tensor round(Stream stream, Tensor x, Options options) {
    return new Operation("round", options.fields).set("x", x).run(stream, "out");
  }
}
