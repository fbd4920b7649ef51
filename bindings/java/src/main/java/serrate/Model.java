package serrate;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;
import java.util.function.LongFunction;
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
    /** Computes real tokens only. Outputs at padded positions become zeros. */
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
    private boolean int8Linears;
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

    /** Quantises the products with weights to INT8, which costs accuracy. */
    public Options int8Linears(boolean int8Linears) {
      this.int8Linears = int8Linears;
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

  private final Device device;
  private final NativeHandle handle;
  private final Cleaner.Cleanable cleanable;
  private final List<TensorInfo> inputs;
  private final List<TensorInfo> outputs;

  private Model(Device device, long model) {
    this.device = device;
    handle = new NativeHandle(model, Native::serrateModelDestroy, "model");
    inputs = describe(model, Native.serrateModelInputCount(model),
        index -> Native.serrateModelInputName(model, index), Native::serrateModelDescribeInput);
    outputs = describe(model, Native.serrateModelOutputCount(model),
        index -> Native.serrateModelOutputName(model, index), Native::serrateModelDescribeOutput);
    cleanable = handle.closeWith(this);
  }

  /** Loads an ONNX file onto the context's device, with every pass. */
  public static Model load(Context context, Path file) {
    return load(context, file, new Options());
  }

  /** Loads an ONNX file onto the context's device. The file is not needed afterwards. */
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

  /** Describes what {@link #run} gives, in the graph's order. */
  public List<TensorInfo> outputs() {
    return outputs;
  }

  /**
   * Computes every output into a new tensor on a stream of the model's context. Each input is contiguous, and on that
   * device or the CPU; a mask on the CPU saves a GPU a wait. Where padding was removed, outputs at padded positions are
   * zeros.
   */
  public Map<String, Tensor> run(Stream stream, Map<String, Tensor> given) {
    return run(stream, given, Map.of());
  }

  /** The same, but writes the outputs that {@code out} names to its tensors. */
  public Map<String, Tensor> run(Stream stream, Map<String, Tensor> given, Map<String, Tensor> out) {
    requireKnown("input", given, inputs);
    requireKnown("output", out, outputs);
    try (var call = new Call(stream)) {
      if (call.queue.device != device) {
        throw SerrateException.invalid("the stream belongs to another context than the model");
      }
      return use(model -> {
        long[] sources = joined(call, inputs, given);
        Map<String, Tensor> results = new LinkedHashMap<>();
        for (TensorInfo port : outputs) {
          long[] sized = new long[Layout.FIELDS];
          Native.serrateModelSizeOutput(model, sources, results.size(), sized, call.stream());
          results.put(port.name(), call.output(out.get(port.name()), port.dtype(), Layout.shapeIn(sized)));
        }
        Native.serrateModelRun(model, sources, joined(call, outputs, results), call.stream());
        call.keepOutputs();
        return results;
      });
    }
  }

  /** Describes the working memory of the model's runs, which leaves out the weights. */
  public Allocator.Statistics memoryStatistics() {
    return use(model -> Allocator.Statistics.filledBy(counts -> Native.serrateModelMemoryStatistics(model, counts)));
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
      raw.setInt8Linears(Call.flag(options.int8Linears));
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

  private static void requireKnown(String role, Map<String, Tensor> given, List<TensorInfo> ports) {
    List<String> names = ports.stream().map(TensorInfo::name).toList();
    if (!names.containsAll(given.keySet())) {
      throw SerrateException.invalid("the %ss given are %s; the model has %s", role, given.keySet(), names);
    }
  }

  // The tensors' fields in the ports' order. One that is missing stays zero, which the library refuses by name.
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
