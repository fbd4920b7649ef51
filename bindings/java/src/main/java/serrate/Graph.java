package serrate;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.LongConsumer;
import java.util.stream.Collectors;

/**
 * A model's description in ONNX's operators, whose values go by name. {@link Model#of} checks it and makes it runnable.
 * It belongs to no device.
 */
public final class Graph implements AutoCloseable {
  private final NativeHandle handle;
  private final Cleaner.Cleanable cleanable;

  /** Makes an empty graph whose operators mean what they do in ONNX's {@code opset}, from 11 to 28. */
  public Graph(int opset) {
    this(made -> Native.serrateGraphCreate(opset, made));
  }

  private Graph(Consumer<long[]> entry) {
    long[] made = {0};
    entry.accept(made);
    handle = new NativeHandle(made[0], Native::serrateGraphDestroy, "graph");
    cleanable = handle.closeWith(this);
  }

  /** Reads an ONNX file and its external data. No file is needed afterwards. */
  public static Graph load(Path file) {
    return new Graph(made -> Native.serrateGraphLoad(file.toString(), made));
  }

  /** Copies the contents of an ONNX file that has no external data, such as a resource in a jar. */
  public static Graph parse(byte[] contents) {
    ByteBuffer direct = ByteBuffer.allocateDirect(contents.length).put(contents);
    try {
      return new Graph(made -> Native.serrateGraphParse(Native.addressOf(direct), contents.length, made));
    } finally {
      Reference.reachabilityFence(direct);
    }
  }

  /** Adds an input. Each size is a number, or a name for one that each run chooses. */
  public Graph addInput(String name, DType dtype, Object... shape) {
    return use(graph -> Native.serrateGraphAddInput(graph, name, dtype.value, list(Arrays.asList(shape))));
  }

  /** Adds a copy of a tensor that is on the CPU. */
  public Graph addConstant(String name, Tensor value) {
    Memory memory = value.acquire();
    try {
      return use(graph -> Native.serrateGraphAddConstant(graph, name, value.descriptor));
    } finally {
      memory.release();
    }
  }

  /** Adds a node that has no attributes. */
  public Graph addNode(String operator, List<String> inputs, List<String> outputs) {
    return addNode(operator, inputs, outputs, Map.of());
  }

  /**
   * Adds a node of an ONNX operator, such as "MatMul". An empty name is an absent input or output. An attribute is a
   * number, a string, or a list of numbers.
   */
  public Graph addNode(String operator, List<String> inputs, List<String> outputs, Map<String, ?> attributes) {
    String listed = attributes.entrySet()
                        .stream()
                        .map(entry -> entry.getKey() + "=" + entry.getValue())
                        .collect(Collectors.joining(","));
    return use(graph -> Native.serrateGraphAddNode(graph, operator, list(inputs), list(outputs), listed));
  }

  /** Makes the value of this name the next output. */
  public Graph addOutput(String name) {
    return use(graph -> Native.serrateGraphAddOutput(graph, name));
  }

  /** Frees the graph. Models that were made from it keep working. */
  @Override
  public void close() {
    cleanable.clean();
  }

  synchronized Graph use(LongConsumer entry) {
    handle.run(entry);
    return this;
  }

  private static String list(List<?> items) {
    if (items.stream().anyMatch(item -> item.toString().contains(","))) {
      throw SerrateException.invalid("the list is %s; no name may hold a comma", items);
    }
    return items.stream().map(Object::toString).collect(Collectors.joining(","));
  }
}
