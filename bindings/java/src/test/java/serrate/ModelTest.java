package serrate;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ModelTest {
  // y = Neg(x) for x of one axis, as protobuf.
  private static final byte[] NEGATE_FILE =
      HexFormat.of().parseHex("3a250a0b0a017812017922034e65675a110a0178120c0a0a080112060a0412026e6e62030a017942021011");

  @TempDir Path folder;

  private static Context cpu() {
    return Context.open(new Context.Options().cpu());
  }

  /** transpose(relu(x * [[1, 2], [3, 4]])). */
  private static Graph layer() {
    try (Context host = cpu(); Tensor weight = Tensor.of(host, new float[] {1, 3, 2, 4}, 2, 2)) {
      return new Graph(20)
          .addInput("x", DType.FLOAT32, "rows", 2)
          .addConstant("weight", weight.transpose(0, 1))
          .addNode("MatMul", List.of("x", "weight"), List.of("product"))
          .addNode("Relu", List.of("product"), List.of("kept"))
          .addNode("Transpose", List.of("kept"), List.of("y"), Map.of("perm", List.of(1, 0)))
          .addOutput("y");
    }
  }

  @OnEachDevice
  void runsAtAnySizeOnManyStreams(Context context) {
    Graph graph = layer();
    try (Model model = Model.of(context, graph, new Model.Options())) {
      graph.close();
      assertEquals(List.of(new Model.TensorInfo("x", DType.FLOAT32, List.of(-1L, 2L))), model.inputs());
      assertEquals(List.of(new Model.TensorInfo("y", DType.FLOAT32, List.of(2L, -1L))), model.outputs());
      float[][] wanted = {{}, {4, 6}, {4, 0, 6, 0}, {4, 0, 1, 6, 0, 0}};
      IntStream.range(0, wanted.length).parallel().forEach(rows -> {
        try (Stream stream = context.newStream()) {
          Tensor x = Tensor.of(stream, Arrays.copyOf(new float[] {1, 1, -1, 0, -2, 1}, 2 * rows), rows, 2);
          assertArrayEquals(wanted[rows], model.run(stream, Map.of("x", x)).get("y").toFloatArray());
        }
      });
      assertTrue(model.memoryStatistics().peakUsedBytes() > 0);
    }
  }

  @OnEachDevice
  void optionalInputs(Context context) {
    Graph graph = layer().addInput("weight", DType.FLOAT32, 2, "columns").addOutput("weight");
    try (Model model = Model.of(context, graph, new Model.Options()); Stream stream = context.newStream()) {
      assertEquals(List.of(new Model.TensorInfo("x", DType.FLOAT32, List.of(-1L, 2L))), model.inputs());
      assertEquals(List.of(new Model.TensorInfo("weight", DType.FLOAT32, List.of(2L, -1L))), model.optionalInputs());
      Tensor x = Tensor.of(stream, new float[] {1, 1}, 1, 2);
      Tensor weight = Tensor.of(stream, new float[] {5, 6}, 2, 1);
      Map<String, Tensor> found = model.run(stream, Map.of("x", x, "weight", weight));
      assertArrayEquals(new float[] {11}, found.get("y").toFloatArray());
      assertArrayEquals(new float[] {5, 6}, found.get("weight").toFloatArray());
      assertArrayEquals(new float[] {4, 6}, model.run(stream, Map.of("x", x)).get("y").toFloatArray());
      String message = assertThrows(SerrateException.class, () -> model.run(stream, Map.of("a\nb", x))).getMessage();
      assertEquals("the inputs given are [a\\u000ab]; the model has [x, weight]", message);
      Support.assertInvalid(
          "[weight] is optional", () -> model.runPacked(stream, Map.of("weight", weight), Support.ints(stream, 0)));
    }
  }

  @OnEachDevice
  void optionsAndTexts(Context context) throws IOException {
    Model fused = Model.of(context, layer(), new Model.Options().dtype(DType.BFLOAT16).dumpDirectory(folder));
    assertEquals(Map.of("linear", 1L, "transpose", 1L), fused.operatorCounts());
    try (var files = Files.list(folder)) {
      List<Path> dumps = files.sorted().toList();
      assertEquals(fused.dump(), Files.readString(dumps.get(0)));
      assertEquals(fused.importedDump(), Files.readString(dumps.get(1)));
    }
    assertTrue(fused.report().contains("linear") && fused.graphviz().startsWith("digraph"));
    for (var options :
        List.of(new Model.Options().optimize(false), new Model.Options().disable(Model.Pass.LINEAR_FUSE))) {
      assertEquals(1, Model.of(context, layer(), options).operatorCounts().get("matmul"));
    }
    Tensor out = Tensor.empty(context, DType.FLOAT32, 2, 1);
    Tensor x = Tensor.of(context, new float[] {1.001f, 0}, 1, 2); // bfloat16 cannot hold 1.001.
    assertSame(out, fused.run(context, Map.of("x", x), Map.of("y", out)).get("y"));
    assertArrayEquals(new float[] {1, 2}, out.toFloatArray());
  }

  @OnEachDevice
  void stopsAndGivesMemoryBack(Context context) {
    try (Model model = Model.of(context, layer(), new Model.Options())) {
      Map<String, Tensor> inputs = Map.of("x", Tensor.of(context, new float[] {1, 1}, 1, 2));
      var cancellation = new Model.Cancellation();
      assertArrayEquals(new float[] {4, 6}, model.run(context, inputs, Map.of(), cancellation).get("y").toFloatArray());
      cancellation.cancel();
      Support.assertFails(
          SerrateException.Code.CANCELLED, "cancelled", () -> model.run(context, inputs, Map.of(), cancellation));
      assertTrue(model.memoryStatistics().reservedBytes() > 0);
      model.trim();
      assertEquals(0, model.memoryStatistics().reservedBytes());
      assertArrayEquals(new float[] {4, 6}, model.run(context, inputs).get("y").toFloatArray());
    }
  }

  @OnEachDevice
  void zeroesPaddingOnlyIfAsked(Context context) {
    Graph graph = new Graph(23).addInput("x", DType.FLOAT32, "batch", "length", 1);
    graph.addInput("mask", DType.INT32, "batch", "length");
    graph.addNode("Constant", List.of(), List.of("axes"), Map.of("value_ints", List.of(1, 2)));
    graph.addNode("Cast", List.of("mask"), List.of("real"), Map.of("to", 9));
    graph.addNode("Unsqueeze", List.of("real", "axes"), List.of("keys"));
    graph.addNode(
        "Attention", List.of("x", "x", "x", "keys"), List.of("y"), Map.of("q_num_heads", 1, "kv_num_heads", 1));
    graph.addOutput("y");
    Map<String, Tensor> inputs = Map.of(
        "x", Tensor.of(context, new float[] {3, 5}, 1, 2, 1), "mask", Tensor.of(context, new int[] {1, 0}, 1, 2));
    for (boolean zeros : new boolean[] {false, true}) {
      try (Model model = Model.of(context, graph, new Model.Options().zeroPadding(zeros))) {
        assertArrayEquals(new float[] {3, zeros ? 0 : 3}, model.run(context, inputs).get("y").toFloatArray(), 1e-6f);
      }
    }
  }

  @OnEachDevice
  void loadsAFile(Context context) throws IOException {
    Path file = Files.write(folder.resolve("negate.onnx"), NEGATE_FILE);
    try (Context host = cpu()) {
      for (Model model : List.of(Model.load(context, file), Model.of(context, Graph.load(file), new Model.Options()),
               Model.of(context, Graph.parse(NEGATE_FILE), new Model.Options()))) {
        Tensor x = Tensor.of(host, new float[] {1, -2});
        assertArrayEquals(new float[] {-1, 2}, model.run(context, Map.of("x", x)).get("y").toFloatArray());
      }
    }
    Support.assertFails(SerrateException.Code.FILE, "truncated", () -> Graph.parse(Arrays.copyOf(NEGATE_FILE, 20)));
  }

  @Test
  void namesAreUnicode() {
    String name = "\u00e9" + Character.toString(0x1F600);
    try (Context context = cpu(); Graph graph = new Graph(20).addInput(name, DType.BOOL).addOutput(name)) {
      assertEquals(name, Model.of(context, graph, new Model.Options()).outputs().get(0).name());
      Support.assertInvalid("NUL", () -> graph.addOutput("a\0b"));
    }
  }

  @Test
  void refusesMisuse() {
    try (Context context = cpu(); Context other = cpu()) {
      Graph graph = layer();
      Model model = Model.of(context, graph, new Model.Options());
      Tensor x = Tensor.zeros(context, DType.FLOAT32, 1, 2);
      Support.assertInvalid("the inputs given are [z]; the model has [x]", () -> model.run(context, Map.of("z", x)));
      Support.assertInvalid("input 'x' is absent", () -> model.run(context, Map.of()));
      Support.assertInvalid("takes float32[rows, 2]", () -> model.run(context, Map.of("x", Support.ints(context, 1))));
      Support.assertInvalid("another context", () -> model.run(other, Map.of("x", x)));
      Support.assertInvalid("comma", () -> graph.addNode("Neg", List.of("a,b"), List.of("c")));
      graph.addNode("Det", List.of("x"), List.of("d"));
      Support.assertFails(SerrateException.Code.UNSUPPORTED, "operator Det, at node 'd'",
          () -> Model.of(context, graph, new Model.Options()));
      graph.close();
      model.close();
      assertThrows(IllegalStateException.class, () -> model.run(context, Map.of("x", x)));
      assertThrows(IllegalStateException.class, () -> graph.addOutput("x"));
    }
  }
}
