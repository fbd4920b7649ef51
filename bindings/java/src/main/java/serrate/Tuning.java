package serrate;

import java.nio.file.Path;
import java.time.Duration;
import serrate.Blocks.WeightLayout;

/** Finds the fastest GPU kernel for a dense product, and keeps the choices in a file. Nothing is tuned unasked. */
public final class Tuning {
  /** The options of {@link Tuning#tune}. */
  public static final class Options {
    private int outDtype;
    private int biasDtype;
    private Activation activation = Activation.NONE;
    private WeightLayout weightLayout = WeightLayout.OUT_IN;
    private boolean allowTf32;
    private Duration budget = Duration.ofSeconds(1);

    /** Selects a product with no bias and no activation, and a budget of one second. */
    public Options() {}

    /** With int8 operands, a floating-point type here tunes {@link Linear#quantized}. */
    public Options outDtype(DType dtype) {
      outDtype = dtype.value;
      return this;
    }

    /** Adds a bias of this type. */
    public Options biasDtype(DType dtype) {
      biasDtype = dtype.value;
      return this;
    }

    /** Sets the function applied after the bias. */
    public Options activation(Activation activation) {
      this.activation = activation;
      return this;
    }

    /** Says how the weight lies in memory. */
    public Options weightLayout(WeightLayout weightLayout) {
      this.weightLayout = weightLayout;
      return this;
    }

    /** Is as {@link Linear.Options#allowTf32}. */
    public Options allowTf32(boolean allowTf32) {
      this.allowTf32 = allowTf32;
      return this;
    }

    /** Sets the time after which no further candidate is tried. */
    public Options budget(Duration budget) {
      this.budget = budget;
      return this;
    }
  }

  /**
   * What {@link Tuning#tune} measured.
   *
   * @param choice the chosen kernel and its settings, as the file gives them
   * @param tunedMicroseconds one call of the choice
   * @param untunedMicroseconds one call of the kernel that runs without tuning
   * @param cublasLtMicroseconds one call of cuBLASLt's first pick; 0 if cuBLASLt cannot do this product
   * @param candidates how many were timed
   */
  public record Result(String choice, double tunedMicroseconds, double untunedMicroseconds, double cublasLtMicroseconds,
      long candidates) {}

  private Tuning() {}

  /**
   * Tunes [m, k] by [k, n] with operands of this type. The context's streams then use the choice for every m that
   * rounds up to the same power of two. It waits. The CPU has nothing to tune, and throws.
   */
  public static Result tune(Context context, long m, long k, long n, DType dtype, Options options) {
    try (var call = new Call(context); var args = new SerrateTuneArgs(); var found = new SerrateTuneResult()) {
      args.setM(m);
      args.setK(k);
      args.setN(n);
      args.setDtype(dtype.value);
      args.setOutDtype(options.outDtype);
      args.setBiasDtype(options.biasDtype);
      args.setActivation(options.activation.value);
      args.setWeightLayout(options.weightLayout.value);
      args.setAllowTf32(Call.flag(options.allowTf32));
      args.setBudgetSeconds(Call.explicit(options.budget.getSeconds() + options.budget.getNano() / 1e9));
      Native.serrateTune(call.context(), args, found);
      return new Result(found.getChoice(), found.getTunedMicroseconds(), found.getUntunedMicroseconds(),
          found.getCublasltMicroseconds(), found.getCandidates());
    }
  }

  /** Adds the choices in a file, from {@link #save} or the command {@code serrate tune}, to the context's. */
  public static void load(Context context, Path file) {
    try (var call = new Call(context)) {
      Native.serrateTuningLoad(call.context(), file.toString());
    }
  }

  /** Merges the context's choices into a file, which many processes may do at once. */
  public static void save(Context context, Path file) {
    try (var call = new Call(context)) {
      Native.serrateTuningSave(call.context(), file.toString());
    }
  }
}
