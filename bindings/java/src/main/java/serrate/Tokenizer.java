package serrate;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.List;
import java.util.function.Consumer;

/** A WordPiece, Unigram or BPE tokenizer, whose ids are those of Hugging Face's tokenizers. Threads may share it. */
public final class Tokenizer implements AutoCloseable {
  /**
   * The tokens of a batch.
   *
   * @param ids those of all texts, end to end
   * @param typeIds one for each id
   * @param offsets text i has the tokens from offsets[i] to offsets[i + 1]
   */
  public record Tokens(int[] ids, int[] typeIds, long[] offsets) {}

  private final NativeHandle handle;
  private final Cleaner.Cleanable cleanable;
  private final Context context;

  private Tokenizer(int threads, Consumer<long[]> entry) {
    long[] made = {0};
    entry.accept(made);
    handle = new NativeHandle(made[0], Native::serrateTokenizerDestroy, "tokenizer");
    cleanable = handle.closeWith(this);
    context = Context.open(new Context.Options().cpu().threads(threads).allocator(Allocator.Kind.DRIVER));
  }

  /** Reads a tokenizer.json. The truncation and padding that it sets are ignored. */
  public static Tokenizer load(Path file) {
    return load(file, 0);
  }

  /** The same, with the most CPU threads for each call. 0 is as many as the process may use. */
  public static Tokenizer load(Path file, int threads) {
    return new Tokenizer(threads, made -> Native.serrateTokenizerLoad(file.toString(), made));
  }

  /** Reads the contents of a tokenizer.json, such as a resource in a jar. {@code threads} is as in {@link #load}. */
  public static Tokenizer parse(byte[] contents, int threads) {
    ByteBuffer direct = ByteBuffer.allocateDirect(contents.length).put(contents);
    try {
      return new Tokenizer(
          threads, made -> Native.serrateTokenizerParse(Native.addressOf(direct), contents.length, made));
    } finally {
      Reference.reachabilityFence(direct);
    }
  }

  /** Tokenizes each text, of at most 16 MiB in UTF-8, and adds its special tokens. */
  public Tokens encode(List<String> texts) {
    return encode(texts, null, 0);
  }

  /**
   * The same, with options.
   *
   * @param pairs null, or a second text for each, as a reranker takes
   * @param maxTokens 0, or the most tokens of a text or a pair, with its special tokens. A text loses its end; of a
   *     pair, the longer text does first.
   */
  public Tokens encode(List<String> texts, List<String> pairs, long maxTokens) {
    return handle.use(tokenizer -> {
      long[] made = {0};
      try (var call = new Call(context); var args = new SerrateTokenizerEncodeArgs(); var scratch = new Scratch()) {
        Scratch.Packed first = scratch.pack("texts", arrayOf(texts), 0, texts.size());
        args.setTexts(first.bytes());
        args.setTextOffsets(first.offsets());
        if (pairs != null) {
          Scratch.Packed second = scratch.pack("pairs", arrayOf(pairs), 0, pairs.size());
          args.setPairs(second.bytes());
          args.setPairOffsets(second.offsets());
        }
        args.setMaxTokens(maxTokens);
        Native.serrateTokenizerEncode(call.context(), tokenizer, args, made);
        return read(made[0]);
      } finally {
        Native.serrateTokensDestroy(made[0]);
      }
    });
  }

  /** Frees the tokenizer. */
  @Override
  public void close() {
    cleanable.clean();
    context.close();
  }

  static String[] arrayOf(List<String> texts) {
    return texts.toArray(new String[0]);
  }

  static Tokens read(long tokens) {
    return new Tokens(Scratch.toInts(describe(tokens, Native.SERRATE_TOKENS_IDS)),
        Scratch.toInts(describe(tokens, Native.SERRATE_TOKENS_TYPE_IDS)),
        Scratch.toLongs(describe(tokens, Native.SERRATE_TOKENS_OFFSETS)));
  }

  static long[] describe(long tokens, int array) {
    long[] fields = new long[Layout.FIELDS];
    Native.serrateTokensDescribe(tokens, array, fields);
    return fields;
  }
}
