package serrate;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.BiConsumer;
import java.util.function.LongFunction;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.LongStream;

/**
 * A graph, optimised and with its weights on one device. It takes any batch size and length, and many threads may run
 * it at once.
 */
public final class Model implements AutoCloseable {
  /** The optimiser's passes. */
  public enum Pass {
    /** Folds constants, and brings exporters' forms to one. */
    NORMALIZE(Native.SERRATE_PASS_NORMALIZE),
    /** Decomposed LayerNorm and RMSNorm. */
    NORM_FUSE(Native.SERRATE_PASS_NORM_FUSE),
    /** Decomposed GELU and SiLU. */
    ACTIVATION_FUSE(Native.SERRATE_PASS_ACTIVATION_FUSE),
    /** Product, bias and activation. */
    LINEAR_FUSE(Native.SERRATE_PASS_LINEAR_FUSE),
    /** Projections, scale, mask, softmax and value product. */
    ATTENTION_FUSE(Native.SERRATE_PASS_ATTENTION_FUSE),
    /** Embedding look-ups, their sum and its norm. */
    EMBEDDING_NORM_FUSE(Native.SERRATE_PASS_EMBEDDING_NORM_FUSE),
    /** A residual sum and its norm. */
    RESIDUAL_NORM_FUSE(Native.SERRATE_PASS_RESIDUAL_NORM_FUSE),
    /** Leaves out the work on padding that no output depends on. */
    REMOVE_PADDING(Native.SERRATE_PASS_REMOVE_PADDING);

    private final int bit;

    Pass(int bit) {
      this.bit = bit;
    }
  }

  /** The options of {@link #load} and {@link #of}. */
  public static final class Options {
    private boolean optimize = true;
    private int disabledPasses;
    private DType dtype;
    private boolean zeroPadding;
    private boolean int8Linears;
    private boolean fp8Linears;
    private boolean allowTf32;
    private Path dumpDirectory;

    /** Selects every default. */
    public Options() {}

    /** False runs the graph as it came. */
    public Options optimize(boolean optimize) {
      this.optimize = optimize;
      return this;
    }

    /** Leaves out a pass, as well as those named before. */
    public Options disable(Pass pass) {
      disabledPasses |= pass.bit;
      return this;
    }

    /** Sets the type to compute in; by default, the graph's. Inputs and outputs keep theirs. */
    public Options dtype(DType dtype) {
      this.dtype = dtype;
      return this;
    }

    /**
     * Says that no padded position of an output is read. Padding is then dropped unread, costs nothing and is zeros in
     * the outputs. By default every position is what the graph says.
     */
    public Options zeroPadding(boolean zeroPadding) {
      this.zeroPadding = zeroPadding;
      return this;
    }

    /** Quantises the products with weights to INT8, which costs accuracy. */
    public Options int8Linears(boolean int8Linears) {
      this.int8Linears = int8Linears;
      return this;
    }

    /** Quantises them to FP8 instead, which gains only on Hopper. */
    public Options fp8Linears(boolean fp8Linears) {
      this.fp8Linears = fp8Linears;
      return this;
    }

    /** Lets a GPU round float32 operands to TF32, which is faster. */
    public Options allowTf32(boolean allowTf32) {
      this.allowTf32 = allowTf32;
      return this;
    }

    /** Writes the program there before and after the passes, once for each program. */
    public Options dumpDirectory(Path dumpDirectory) {
      this.dumpDirectory = dumpDirectory;
      return this;
    }
  }

  /** Stops the runs that it is given to, from any thread. The CPU stops at its next node; a GPU finishes its run. */
  public static final class Cancellation {
    private final ByteBuffer flag = ByteBuffer.allocateDirect(Integer.BYTES);

    /** Makes one that is not yet cancelled. */
    public Cancellation() {}

    /** Makes its runs, and any later ones, fail with {@link SerrateException.Code#CANCELLED}. */
    public void cancel() {
      flag.putInt(0, 1);
    }

    // It is 0 for null, and otherwise valid while the cancellation is reachable.
    static long addressOf(Cancellation cancellation) {
      return cancellation == null ? 0 : Native.addressOf(cancellation.flag);
    }
  }

  /**
   * An input or an output.
   *
   * @param name as {@link #run} knows it
   * @param dtype the type of its elements
   * @param shape -1 where the size varies from run to run
   */
  public record TensorInfo(String name, DType dtype, List<Long> shape) {}

  private interface Describer {
    void describe(long model, long index, long[] description);
  }

  private static final int MOST_NAMED = 10;
  private static final Pattern HIDDEN = Pattern.compile("[\\p{Cc}\\p{Cf}\\p{Zl}\\p{Zp}]");

  private final Device device;
  private final NativeHandle handle;
  private final Cleaner.Cleanable cleanable;
  private final List<TensorInfo> inputs;
  private final List<TensorInfo> optionalInputs;
  private final List<TensorInfo> allInputs;
  private final List<TensorInfo> outputs;
  private final Set<String> inputNames;
  private final Set<String> outputNames;

  private Model(Device device, long model) {
    this.device = device;
    handle = new NativeHandle(model, Native::serrateModelDestroy, "model");
    inputs = describe(model, Native.serrateModelInputCount(model),
        index -> Native.serrateModelInputName(model, index), Native::serrateModelDescribeInput);
    outputs = describe(model, Native.serrateModelOutputCount(model),
        index -> Native.serrateModelOutputName(model, index), Native::serrateModelDescribeOutput);
    optionalInputs = describe(model, Native.serrateModelOptionalInputCount(model),
        index -> Native.serrateModelOptionalInputName(model, index), Native::serrateModelDescribeOptionalInput);
    allInputs = java.util.stream.Stream.concat(inputs.stream(), optionalInputs.stream()).toList();
    inputNames = namesOf(allInputs);
    outputNames = namesOf(outputs);
    cleanable = handle.closeWith(this);
  }

  /** Loads an ONNX file, or the network of a Hugging Face folder, onto the context's device, with every pass. */
  public static Model load(Context context, Path file) {
    return load(context, file, new Options());
  }

  /** The same, with options. The file is not needed afterwards. */
  public static Model load(Context context, Path file, Options options) {
    try (var call = new Call(context)) {
      return make(call, options, (raw, made) -> Native.serrateModelLoad(call.context(), file.toString(), raw, made));
    }
  }

  /** Makes a graph runnable on the context's device. */
  public static Model of(Context context, Graph graph, Options options) {
    try (var call = new Call(context)) {
      return make(call, options,
          (raw, made) -> graph.use(source -> Native.serrateModelCreate(call.context(), source, raw, made)));
    }
  }

  /** Describes what {@link #run} takes, in the graph's order. */
  public List<TensorInfo> inputs() {
    return inputs;
  }

  /**
   * Describes the inputs that have a default in the graph, and that {@link #run} also takes. The first run that gives a
   * certain set of them takes as long as a load.
   */
  public List<TensorInfo> optionalInputs() {
    return optionalInputs;
  }

  /** Describes what {@link #run} gives, in the graph's order. */
  public List<TensorInfo> outputs() {
    return outputs;
  }

  /**
   * Computes every output into a new tensor on a stream of the model's context. Each input is contiguous, and on that
   * device or the CPU; a mask on the CPU saves a GPU a wait.
   */
  public Map<String, Tensor> run(Stream stream, Map<String, Tensor> given) {
    return run(stream, given, Map.of());
  }

  /** The same, but writes the outputs that {@code out} names to its tensors. */
  public Map<String, Tensor> run(Stream stream, Map<String, Tensor> given, Map<String, Tensor> out) {
    return run(stream, given, null, out, null);
  }

  /** The same, and stops once it is cancelled. */
  public Map<String, Tensor> run(
      Stream stream, Map<String, Tensor> given, Map<String, Tensor> out, Cancellation cancellation) {
    return run(stream, given, null, out, cancellation);
  }

  /**
   * Is {@link #run} on packed tokens, with no padding and no mask. Each input and output that is [batch, length, ...]
   * in the graph is [tokens, ...] here, and int32 will do for int64 ids. Optional inputs have their defaults.
   *
   * @param offsets [batch + 1], which rises from 0 to the count of tokens. On the CPU it saves a GPU a wait.
   */
  public Map<String, Tensor> runPacked(Stream stream, Map<String, Tensor> given, Tensor offsets) {
    return runPacked(stream, given, offsets, Map.of(), null);
  }

  /** The same, with {@code out} and {@code cancellation}, which may be null, as in {@link #run}. */
  public Map<String, Tensor> runPacked(
      Stream stream, Map<String, Tensor> given, Tensor offsets, Map<String, Tensor> out, Cancellation cancellation) {
    if (offsets == null) {
      throw SerrateException.invalid("offsets is null; it must be [batch + 1]");
    }
    for (TensorInfo port : optionalInputs) {
      if (given.containsKey(port.name())) {
        throw SerrateException.invalid(
            "the input %s is optional; a packed run takes only its default", few(Set.of(port.name())));
      }
    }
    return run(stream, given, offsets, out, cancellation);
  }

  // It is on packed tokens if there are offsets.
  private Map<String, Tensor> run(
      Stream stream, Map<String, Tensor> given, Tensor offsets, Map<String, Tensor> out, Cancellation cancellation) {
    long cancel = Cancellation.addressOf(cancellation);
    requireKnown("input", given, inputNames);
    requireKnown("output", out, outputNames);
    try (var call = new Call(stream)) {
      if (call.queue.device != device) {
        throw SerrateException.invalid("the stream belongs to another context than the model");
      }
      return use(model -> {
        long[] sources = joined(call, given.size() > inputs.size() ? allInputs : inputs, given);
        long[] sizes = new long[outputs.size() * Layout.FIELDS];
        long[] bounds = call.use(offsets);
        if (offsets != null) {
          Native.serrateModelSizePackedOutputs(model, sources, bounds, sizes, call.stream());
        } else if (outputs.size() == 1) {
          Native.serrateModelSizeOutput(model, sources, 0, sizes, call.stream());
        } else {
          Native.serrateModelSizeOutputs(model, sources, sizes, call.stream());
        }
        Map<String, Tensor> results = new LinkedHashMap<>();
        for (TensorInfo port : outputs) {
          long[] sized =
              Arrays.copyOfRange(sizes, results.size() * Layout.FIELDS, (results.size() + 1) * Layout.FIELDS);
          Tensor target = out.get(port.name());
          results.put(port.name(), target != null ? target : call.empty(port.dtype(), Layout.shapeIn(sized)));
        }
        long[] targets = joined(call, outputs, results);
        if (offsets != null) {
          Native.serrateModelRunPacked(model, sources, bounds, targets, cancel, call.stream());
        } else if (cancel == 0) {
          Native.serrateModelRun(model, sources, targets, call.stream());
        } else {
          Native.serrateModelRunCancellable(model, sources, targets, cancel, call.stream());
        }
        call.keepOutputs();
        return results;
      });
    } finally {
      Reference.reachabilityFence(cancellation);
    }
  }

  /** Describes the working memory of the model's runs, which leaves out the weights. */
  public Allocator.Statistics memoryStatistics() {
    return use(model -> Allocator.Statistics.filledBy(counts -> Native.serrateModelMemoryStatistics(model, counts)));
  }

  /** Gives back the working memory that is kept between runs. Runs that are under way keep theirs. */
  public void trim() {
    use(model -> {
      Native.serrateModelTrim(model);
      return null;
    });
  }

  /** Tells what was fused, and why each softmax that is left was not. */
  public String report() {
    return text(Native.SERRATE_TEXT_REPORT);
  }

  /** Returns the program that runs, with each value's type and shape. */
  public String dump() {
    return text(Native.SERRATE_TEXT_DUMP);
  }

  /** Returns the program as it was before the passes. */
  public String importedDump() {
    return text(Native.SERRATE_TEXT_IMPORTED_DUMP);
  }

  /** Returns the program that runs, in the DOT language. */
  public String graphviz() {
    return text(Native.SERRATE_TEXT_GRAPHVIZ);
  }

  /** Counts the nodes of each operator in the program that runs. Fused attention is "attention". */
  public Map<String, Long> operatorCounts() {
    return use(model -> {
      Map<String, Long> counts = new LinkedHashMap<>();
      for (String name; !(name = Native.serrateModelOperatorName(model, counts.size())).isEmpty();) {
        counts.put(name, Native.serrateModelOperatorCount(model, name));
      }
      return counts;
    });
  }

  /** Frees the model once its runs have finished. */
  @Override
  public void close() {
    cleanable.clean();
  }

  private static Model make(Call call, Options options, BiConsumer<SerrateModelOptions, long[]> entry) {
    try (var raw = new SerrateModelOptions()) {
      raw.setDisabledPasses(options.optimize ? options.disabledPasses : Native.SERRATE_PASS_ALL);
      raw.setDtype(options.dtype == null ? Native.SERRATE_DTYPE_NONE : options.dtype.value);
      raw.setZeroPadding(Call.flag(options.zeroPadding));
      raw.setInt8Linears(Call.flag(options.int8Linears));
      raw.setFp8Linears(Call.flag(options.fp8Linears));
      raw.setAllowTf32(Call.flag(options.allowTf32));
      long[] made = {0};
      entry.accept(raw, made);
      try {
        if (options.dumpDirectory != null) {
          Native.serrateModelWriteDumps(made[0], options.dumpDirectory.toString());
        }
      } catch (SerrateException failure) {
        Native.serrateModelDestroy(made[0]);
        throw failure;
      }
      return new Model(call.queue.device, made[0]);
    }
  }

  private static List<TensorInfo> describe(long model, long count, LongFunction<String> name, Describer describer) {
    return LongStream.range(0, count)
        .mapToObj(index -> {
          long[] fields = new long[Layout.FIELDS];
          describer.describe(model, index, fields);
          List<Long> shape = Arrays.stream(Layout.shapeIn(fields)).boxed().toList();
          return new TensorInfo(name.apply(index), Layout.dtypeIn(fields), shape);
        })
        .toList();
  }

  private static Set<String> namesOf(List<TensorInfo> ports) {
    return ports.stream().map(TensorInfo::name).collect(Collectors.toCollection(LinkedHashSet::new));
  }

  private static void requireKnown(String role, Map<String, Tensor> given, Set<String> names) {
    if (!names.containsAll(given.keySet())) {
      throw SerrateException.invalid("the %ss given are %s; the model has %s", role, few(given.keySet()), few(names));
    }
  }

  // The first names, as one line of plain text.
  private static String few(Set<String> names) {
    String listed = names.stream().limit(MOST_NAMED).toList().toString();
    return HIDDEN.matcher(listed).replaceAll(found -> String.format("\\\\u%04x", found.group().codePointAt(0)))
        + (names.size() > MOST_NAMED ? " and " + (names.size() - MOST_NAMED) + " more" : "");
  }

  // The tensors' fields in the ports' order. One that is missing stays zero, which the library takes as absent.
  private static long[] joined(Call call, List<TensorInfo> ports, Map<String, Tensor> tensors) {
    long[] all = new long[ports.size() * Layout.FIELDS];
    for (int index = 0; index < ports.size(); index++) {
      long[] fields = call.use(tensors.get(ports.get(index).name()));
      if (fields != null) {
        System.arraycopy(fields, 0, all, index * Layout.FIELDS, Layout.FIELDS);
      }
    }
    return all;
  }

  private String text(int kind) {
    return use(model -> Native.serrateModelText(model, kind));
  }

  private <T> T use(LongFunction<T> body) {
    try {
      return handle.use(body);
    } finally {
      Reference.reachabilityFence(this);
    }
  }
}
