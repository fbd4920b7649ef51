package serrate;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.nio.file.Path;
import java.util.List;
import java.util.function.LongFunction;
import java.util.stream.LongStream;

/**
 * A Hugging Face or sentence-transformers model, with its tokenizer and its pooling. Threads may share it, and their
 * small calls are merged into batches, which may change the last bits of a result.
 */
public final class TextModel implements AutoCloseable {
  /** The options of {@link #load}. */
  public static final class Options {
    private DType dtype;
    private long maxTokens;
    private long batchTokens;
    private boolean int8Linears;
    private boolean fp8Linears;

    /** Selects every default. */
    public Options() {}

    /** Sets the type to compute in; by default, float32 on the CPU, and on a GPU the 16-bit type that suits. */
    public Options dtype(DType dtype) {
      this.dtype = dtype;
      return this;
    }

    /** Sets the most tokens of a text or a pair, in place of the folder's limit. */
    public Options maxTokens(long maxTokens) {
      this.maxTokens = maxTokens;
      return this;
    }

    /** Sets the most tokens of a batch. Fewer take less memory. */
    public Options batchTokens(long batchTokens) {
      this.batchTokens = batchTokens;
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
  }

  /** The options of one call. They are read during it and not kept, so they can be reused. */
  public static final class TextOptions {
    private String prompt;
    private String promptName;
    private int dimensions;
    private boolean truncate = true;
    private Model.Cancellation cancellation;

    /** Selects every default. */
    public TextOptions() {}

    /** Puts this, which may be empty, before each text. By default, the folder's default prompt if it has one. */
    public TextOptions prompt(String prompt) {
      this.prompt = prompt;
      return this;
    }

    /** Selects one of the folder's prompts, in place of {@link #prompt}. */
    public TextOptions promptName(String promptName) {
      this.promptName = promptName;
      return this;
    }

    /** For {@link #embed}: keeps only so many of each vector's first values, before the model normalises it. */
    public TextOptions dimensions(int dimensions) {
      this.dimensions = dimensions;
      return this;
    }

    /** False makes a text of more than {@link Info#maxTokens} an error. By default it loses its end. */
    public TextOptions truncate(boolean truncate) {
      this.truncate = truncate;
      return this;
    }

    /** Lets the call be stopped. The CPU stops at its next node, and a GPU before its next batch. */
    public TextOptions cancellation(Model.Cancellation cancellation) {
      this.cancellation = cancellation;
      return this;
    }
  }

  /**
   * What a model takes and gives.
   *
   * @param device where it runs
   * @param dtype the type that it computes in
   * @param dimensions the width of a text's vector; 0 if it gives none
   * @param tokenDimensions the width of a token's vector; 0 if it gives none
   * @param maxTokens the most tokens of a text or a pair, with its prompt and its special tokens
   * @param labels the names of a text's scores; empty if it has no classification head
   */
  public record Info(
      DeviceInfo device, DType dtype, int dimensions, int tokenDimensions, int maxTokens, List<String> labels) {}

  /**
   * The result of {@link #embed}.
   *
   * @param vectors one for each text
   * @param tokenCounts how many tokens the model read of each text, with the prompt and the special tokens
   */
  public record Embeddings(float[][] vectors, int[] tokenCounts) {}

  /**
   * The result of {@link #score} and {@link #scorePairs}.
   *
   * @param logits for each text or pair, one for each label. No sigmoid or softmax is applied.
   * @param tokenCounts as in {@link Embeddings}
   */
  public record Scores(float[][] logits, int[] tokenCounts) {}

  /**
   * The result of {@link #embedTokens}.
   *
   * @param tokens those that the model read, with the offset of each text's first
   * @param vectors one for each token
   */
  public record TokenVectors(Tokenizer.Tokens tokens, float[][] vectors) {}

  private interface Entry {
    void call(long model, SerrateTextModelArgs args, long cancel);
  }

  // A long list goes to the library in blocks, so that neither its texts nor its results are ever all held twice.
  private static final int BLOCK_TEXTS = 16384;
  private static final int BLOCK_CHARACTERS = 16 << 20;

  private final NativeHandle handle;
  private final Cleaner.Cleanable cleanable;
  private final Info info;

  private TextModel(DeviceInfo device, long model) {
    handle = new NativeHandle(model, Native::serrateTextModelDestroy, "text model");
    cleanable = handle.closeWith(this);
    try (var raw = new SerrateTextModelInfo()) {
      Native.serrateTextModelDescribe(model, raw);
      var labels = LongStream.range(0, raw.getLabels()).mapToObj(index -> Native.serrateTextModelLabel(model, index));
      info = new Info(device, Enums.find(DType.values(), each -> each.value, raw.getDtype()), (int) raw.getDimensions(),
          (int) raw.getTokenDimensions(), (int) raw.getMaxTokens(), labels.toList());
    }
  }

  /** Reads a model's folder onto a usable GPU, or else the CPU. The folder is not needed afterwards. */
  public static TextModel load(Path folder) {
    return load(folder, new Options());
  }

  /** The same, with options. */
  public static TextModel load(Path folder, Options options) {
    try (Context context = Context.open()) {
      return load(context, folder, options);
    }
  }

  /** The same, on the context's device and threads. The context may be closed afterwards. */
  public static TextModel load(Context context, Path folder, Options options) {
    try (var call = new Call(context); var raw = new SerrateTextModelOptions()) {
      raw.setDtype(options.dtype == null ? Native.SERRATE_DTYPE_NONE : options.dtype.value);
      raw.setInt8Linears(Call.flag(options.int8Linears));
      raw.setFp8Linears(Call.flag(options.fp8Linears));
      raw.setMaxTokens(options.maxTokens);
      raw.setBatchTokens(options.batchTokens);
      long[] made = {0};
      Native.serrateTextModelLoad(call.context(), folder.toString(), raw, made);
      return new TextModel(context.device(), made[0]);
    }
  }

  /** Describes the model. */
  public Info info() {
    return info;
  }

  /** Gives a vector for each text, in their order. */
  public Embeddings embed(List<String> texts) {
    return embed(texts, new TextOptions());
  }

  /** The same, with options. */
  public Embeddings embed(List<String> texts, TextOptions options) {
    int width = options.dimensions > 0 ? Math.min(options.dimensions, info.dimensions) : info.dimensions;
    return rows(Native::serrateTextModelEmbed, Tokenizer.arrayOf(texts), null, options, width);
  }

  /** Gives the network's last state of each token, special ones and the prompt's included. */
  public TokenVectors embedTokens(List<String> texts) {
    return embedTokens(texts, new TextOptions());
  }

  /** The same, with options. */
  public TokenVectors embedTokens(List<String> texts, TextOptions options) {
    String[] all = Tokenizer.arrayOf(texts);
    long[] made = {0};
    Entry entry = (model, args, cancel) -> Native.serrateTextModelEmbedTokens(model, args, cancel, made);
    return use(model -> {
      try (var scratch = new Scratch(); var args = new SerrateTextModelArgs()) {
        setTexts(args, scratch.pack("texts", all, 0, all.length));
        call(entry, model, args, scratch, options);
        return new TokenVectors(
            Tokenizer.read(made[0]), Scratch.toRows(Tokenizer.describe(made[0], Native.SERRATE_TOKENS_VECTORS)));
      } finally {
        Native.serrateTokensDestroy(made[0]);
      }
    });
  }

  /** Gives a classifier's logits for each text. */
  public Scores score(List<String> texts) {
    return score(texts, new TextOptions());
  }

  /** The same, with options. */
  public Scores score(List<String> texts, TextOptions options) {
    return logits(Tokenizer.arrayOf(texts), null, options);
  }

  /** Gives a reranker's logits for each text with the one at its index in {@code pairs}: a query and a passage. */
  public Scores scorePairs(List<String> texts, List<String> pairs) {
    return scorePairs(texts, pairs, new TextOptions());
  }

  /** The same, with options. */
  public Scores scorePairs(List<String> texts, List<String> pairs, TextOptions options) {
    if (texts.size() != pairs.size()) {
      throw SerrateException.invalid(
          "there are %d texts and %d pairs; each text must have one", texts.size(), pairs.size());
    }
    return logits(Tokenizer.arrayOf(texts), Tokenizer.arrayOf(pairs), options);
  }

  /** Gives back the working memory that is kept between calls. Calls that are under way keep theirs. */
  public void trim() {
    use(model -> {
      Native.serrateTextModelTrim(model);
      return null;
    });
  }

  /** Frees the model once its calls have finished. */
  @Override
  public void close() {
    cleanable.clean();
  }

  private Scores logits(String[] texts, String[] pairs, TextOptions options) {
    Embeddings rows = rows(Native::serrateTextModelScore, texts, pairs, options, info.labels.size());
    return new Scores(rows.vectors, rows.tokenCounts);
  }

  private Embeddings rows(Entry entry, String[] texts, String[] pairs, TextOptions options, int width) {
    return use(model -> {
      var result = new Embeddings(new float[texts.length][], new int[texts.length]);
      int first = 0;
      do { // An empty list is one block too, so that its options are checked.
        int end = endOfBlock(texts, pairs, first);
        try (var scratch = new Scratch(); var args = new SerrateTextModelArgs()) {
          setTexts(args, scratch.pack("texts", texts, first, end));
          if (pairs != null) {
            Scratch.Packed packed = scratch.pack("pairs", pairs, first, end);
            args.setPairs(packed.bytes());
            args.setPairOffsets(packed.offsets());
          }
          long[] out = scratch.empty(DType.FLOAT32, end - first, width);
          long[] counts = scratch.empty(DType.INT64, end - first);
          args.setOut(out);
          args.setTokenCounts(counts);
          args.setFirstIndex(first);
          call(entry, model, args, scratch, options);
          System.arraycopy(Scratch.toRows(out), 0, result.vectors, first, end - first);
          for (long count : Scratch.toLongs(counts)) {
            result.tokenCounts[first++] = (int) count;
          }
        }
      } while (first < texts.length);
      return result;
    });
  }

  private static void setTexts(SerrateTextModelArgs args, Scratch.Packed texts) {
    args.setTexts(texts.bytes());
    args.setTextOffsets(texts.offsets());
  }

  private static void call(Entry entry, long model, SerrateTextModelArgs args, Scratch scratch, TextOptions options) {
    if (options.prompt != null) {
      args.setPrompt(scratch.text("prompt", options.prompt));
    }
    if (options.promptName != null) {
      args.setPromptName(scratch.text("promptName", options.promptName));
    }
    args.setDimensions(options.dimensions);
    args.setRefuseLongTexts(Call.flag(!options.truncate));
    Model.Cancellation cancellation = options.cancellation;
    try {
      entry.call(model, args, Model.Cancellation.addressOf(cancellation));
    } finally {
      Reference.reachabilityFence(cancellation);
    }
  }

  private static int endOfBlock(String[] texts, String[] pairs, int first) {
    int end = first;
    for (long size = 0; end < texts.length && end - first < BLOCK_TEXTS && size < BLOCK_CHARACTERS; end++) {
      size += lengthOf(texts[end]) + (pairs == null ? 0 : lengthOf(pairs[end]));
    }
    return end;
  }

  // A null text is refused when it is packed.
  private static long lengthOf(String text) {
    return text == null ? 0 : text.length();
  }

  private <T> T use(LongFunction<T> body) {
    try {
      return handle.use(body);
    } finally {
      Reference.reachabilityFence(this);
    }
  }
}
