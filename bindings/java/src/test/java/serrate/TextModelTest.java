package serrate;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static serrate.Support.assertFails;
import static serrate.Support.assertInvalid;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import serrate.TextModel.TextOptions;

class TextModelTest {
  private static final String SMILE = TinyBert.SMILE;
  private static final float TOLERANCE = 1e-5f;

  @TempDir Path folder;

  @BeforeEach
  void writeFolder() throws IOException {
    TinyBert.write(folder);
  }

  private TextModel load(Context context) {
    return TextModel.load(context, folder, new TextModel.Options().dtype(DType.FLOAT32));
  }

  private static void assertSameRows(float[][] expected, float[][] actual) {
    assertEquals(expected.length, actual.length);
    for (int row = 0; row < expected.length; row++) {
      assertArrayEquals(expected[row], actual[row], TOLERANCE);
    }
  }

  @OnEachDevice
  void givesTheMeanOfItsTokens(Context context) {
    try (TextModel model = load(context)) {
      List<String> texts = List.of("CATS " + SMILE, "", "a\0b", "cat ".repeat(20));
      TextModel.TokenVectors each = model.embedTokens(texts);
      TextModel.Embeddings embedded = model.embed(texts);
      assertArrayEquals(new int[] {1, 3, 4, 5, 2, 1, 2, 1, 0, 2, 1, 3, 3, 3, 3, 3, 3, 2}, each.tokens().ids());
      assertArrayEquals(new int[] {5, 2, 3, 8}, embedded.tokenCounts());
      float[][] means = new float[texts.size()][TinyBert.WIDTH];
      for (int token = 0, text = 0; token < each.vectors().length; token++) {
        text += token == each.tokens().offsets()[text + 1] ? 1 : 0;
        for (int i = 0; i < TinyBert.WIDTH; i++) {
          means[text][i] += each.vectors()[token][i] / embedded.tokenCounts()[text];
        }
      }
      assertSameRows(means, embedded.vectors());
      assertNotEquals(means[0][0], means[1][0], 1e-3f);
      model.trim();
      assertSameRows(new float[][] {Arrays.copyOf(means[0], 3), Arrays.copyOf(means[1], 3)},
          model.embed(texts.subList(0, 2), new TextOptions().dimensions(3)).vectors());
      assertEquals(0, model.embed(List.of()).vectors().length);
      assertArrayEquals(new long[] {0}, model.embedTokens(List.of()).tokens().offsets());
    }
  }

  @OnEachDevice
  void scoresTextsAndPairs(Context context) {
    try (TextModel model = load(context)) {
      TextModel.Scores pairs = model.scorePairs(List.of("cat", SMILE), List.of(SMILE + " cats", ""));
      assertArrayEquals(new int[] {7, 4}, pairs.tokenCounts());
      assertSameRows(model.score(List.of("cat sep " + SMILE + " cats", SMILE + " sep")).logits(), pairs.logits());
      assertNotEquals(pairs.logits()[0][1], pairs.logits()[1][1], 1e-3f);
    }
  }

  @Test
  void promptsAndDefaults() throws IOException {
    Files.writeString(folder.resolve("config_sentence_transformers.json"),
        ("{'prompts':{'" + SMILE + "':'x ','passage':'cats '},'default_prompt_name':'passage'}").replace('\'', '"'));
    try (TextModel model = TextModel.load(folder, new TextModel.Options().maxTokens(6)); var usual = Context.open()) {
      DType dtype = usual.device().type() == DeviceInfo.Type.CPU ? DType.FLOAT32 : DType.FLOAT16;
      assertEquals(new TextModel.Info(usual.device(), dtype, 32, 32, 6, List.of("no", SMILE)), model.info());
      Map<TextOptions, int[]> cases = Map.of(new TextOptions(), new int[] {1, 3, 4, 3, 2}, new TextOptions().prompt(""),
          new int[] {1, 3, 2}, new TextOptions().prompt(SMILE + " "), new int[] {1, 5, 3, 2},
          new TextOptions().promptName(SMILE), new int[] {1, 0, 3, 2});
      cases.forEach((options, ids) -> {
        assertArrayEquals(ids, model.embedTokens(List.of("cat"), options).tokens().ids());
        assertArrayEquals(new int[] {ids.length}, model.embed(List.of("cat"), options).tokenCounts());
      });
    }
  }

  @OnEachDevice
  void keepsOrderAcrossBlocks(Context context) {
    List<String> texts = new ArrayList<>(Collections.nCopies(16386, ""));
    List<String> pairs = new ArrayList<>(texts);
    texts.set(16384, "cats");
    pairs.set(16385, SMILE);
    try (TextModel model = load(context)) {
      TextModel.Scores whole = model.scorePairs(texts, pairs);
      assertSameRows(model.scorePairs(texts.subList(16383, 16386), pairs.subList(16383, 16386)).logits(),
          Arrays.copyOfRange(whole.logits(), 16383, 16386));
      assertArrayEquals(new int[] {3, 5, 4}, Arrays.copyOfRange(whole.tokenCounts(), 16383, 16386));
      texts.set(16385, "cat ".repeat(7));
      assertInvalid("texts[16385] has more than", () -> model.embed(texts, new TextOptions().truncate(false)));
    }
  }

  @OnEachDevice
  void servesManyCallersUntilItIsClosed(Context context) throws InterruptedException {
    TextModel model = load(context);
    List<String> texts = List.of("cat", SMILE + " cats", "", "cat ".repeat(7));
    float[][] wanted = model.embed(texts).vectors();
    var whole = new TextOptions().truncate(false);
    var started = new CountDownLatch(12);
    List<CompletableFuture<Void>> callers = new ArrayList<>();
    for (int caller = 0; caller < 12; caller++) {
      int own = caller % texts.size();
      Runnable once = own == 3 ? () -> assertRefusedOrClosed(model, texts.get(own), whole) : () -> {
        assertArrayEquals(wanted[own], model.embed(List.of(texts.get(own)), whole).vectors()[0], TOLERANCE);
      };
      callers.add(CompletableFuture.runAsync(() -> repeatUntilClosed(once, started), task -> new Thread(task).start()));
    }
    started.await();
    model.close();
    callers.forEach(CompletableFuture::join);
    assertThrows(IllegalStateException.class, model::trim);
  }

  private static void assertRefusedOrClosed(TextModel model, String text, TextOptions options) {
    RuntimeException failure = assertThrows(RuntimeException.class, () -> model.embed(List.of(text), options));
    if (!(failure instanceof SerrateException)) {
      throw failure;
    }
  }

  private static void repeatUntilClosed(Runnable call, CountDownLatch started) {
    try {
      Collections.nCopies(20, call).forEach(Runnable::run);
    } finally {
      started.countDown();
    }
    assertThrows(IllegalStateException.class, () -> {
      while (true) {
        call.run();
      }
    });
  }

  @OnEachDevice
  void badInputIsNamed(Context context) {
    try (TextModel model = load(context)) {
      List<String> cat = List.of("cat");
      for (String half : List.of("\uD83D", "\uD83Dcat", "\uDE00\uD83D", SMILE + "\uDE00")) {
        assertInvalid("texts[1] holds half of a surrogate pair", () -> model.embed(List.of("cat", half)));
        assertInvalid("prompt holds half", () -> model.embedTokens(cat, new TextOptions().prompt(half)));
      }
      assertInvalid("pairs[0] is null", () -> model.scorePairs(cat, Arrays.asList((String) null)));
      assertInvalid("1 texts and 0 pairs", () -> model.scorePairs(cat, List.of()));
      assertInvalid("dimensions is 33", () -> model.embed(List.of(), new TextOptions().dimensions(33)));
      assertInvalid("dimensions is -1", () -> model.embed(cat, new TextOptions().dimensions(-1)));
      assertInvalid("no prompts", () -> model.score(cat, new TextOptions().promptName("query")));
      var cancellation = new Model.Cancellation();
      var options = new TextOptions().cancellation(cancellation);
      assertEquals(1, model.embed(cat, options).vectors().length);
      cancellation.cancel();
      assertFails(SerrateException.Code.CANCELLED, "cancelled", () -> model.embed(cat, options));
      assertFails(SerrateException.Code.CANCELLED, "cancelled", () -> model.embedTokens(cat, options));
    }
    assertFails(SerrateException.Code.FILE, "is not a folder", () -> TextModel.load(folder.resolve("none")));
    assertInvalid("batch_tokens is -1", () -> TextModel.load(folder, new TextModel.Options().batchTokens(-1)));
  }

  @OnEachDevice
  void aModelRunsPackedTokens(Context context) {
    try (TextModel text = load(context); Model model = Model.load(context, folder)) {
      float[][] rows = text.score(List.of("cats", SMILE)).logits();
      double[] wanted = {rows[0][0], rows[0][1], rows[1][0], rows[1][1]};
      Tensor offsets = Support.ints(context, 0, 4, 7);
      Map<String, Tensor> inputs = Map.of("input_ids", Support.ints(context, 1, 3, 4, 2, 1, 5, 2), "token_type_ids",
          Tensor.zeros(context, DType.INT64, 7));
      Support.assertClose(wanted, model.runPacked(context, inputs, offsets).get("logits"));
      var cancellation = new Model.Cancellation();
      Map<String, Tensor> out = Map.of("logits", Tensor.zeros(context, DType.FLOAT32, 2, 2));
      assertSame(out.get("logits"), model.runPacked(context, inputs, offsets, out, cancellation).get("logits"));
      Support.assertClose(wanted, out.get("logits"));
      cancellation.cancel();
      assertFails(SerrateException.Code.CANCELLED, "cancelled",
          () -> model.runPacked(context, inputs, offsets, out, cancellation));
      assertInvalid("offsets is null", () -> model.runPacked(context, inputs, null));
    }
  }
}
