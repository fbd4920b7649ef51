package serrate;

import java.io.ByteArrayOutputStream;
import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.CharsetEncoder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;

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

  // Texts as the library takes them. Both tensors are null for absent ones.
  private record Packed(Tensor bytes, Tensor offsets) implements AutoCloseable {
    @Override
    public void close() {
      if (bytes != null) {
        bytes.close();
        offsets.close();
      }
    }
  }

  private static final long MOST_BYTES = 1 << 30;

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
      try (var call = new Call(context); var args = new SerrateTokenizerEncodeArgs(); var first = pack("texts", texts);
           var second = pairs == null ? new Packed(null, null) : pack("pairs", pairs)) {
        args.setTexts(first.bytes.descriptor);
        args.setTextOffsets(first.offsets.descriptor);
        if (pairs != null) {
          args.setPairs(second.bytes.descriptor);
          args.setPairOffsets(second.offsets.descriptor);
        }
        args.setMaxTokens(maxTokens);
        Native.serrateTokenizerEncode(call.context(), tokenizer, args, made);
        return new Tokens(read(made[0], Native.SERRATE_TOKENS_IDS, Tensor::toIntArray),
            read(made[0], Native.SERRATE_TOKENS_TYPE_IDS, Tensor::toIntArray),
            read(made[0], Native.SERRATE_TOKENS_OFFSETS, Tensor::toLongArray));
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

  private Packed pack(String name, List<String> texts) {
    // Unlike String.getBytes(), an encoder does not turn half of a surrogate pair into a question mark.
    CharsetEncoder encoder = StandardCharsets.UTF_8.newEncoder();
    var bytes = new ByteArrayOutputStream();
    long[] offsets = new long[texts.size() + 1];
    int index = 0;
    for (String text : texts) {
      if (text == null) {
        throw SerrateException.invalid("%s[%d] is null", name, index);
      }
      try {
        ByteBuffer encoded = encoder.encode(CharBuffer.wrap(text.toCharArray()));
        offsets[index + 1] = offsets[index] + encoded.limit();
        if (offsets[index + 1] > MOST_BYTES) {
          throw SerrateException.unsupported("the %s have over 1 GiB; encode them in parts", name);
        }
        bytes.write(encoded.array(), 0, encoded.limit());
      } catch (CharacterCodingException e) {
        throw SerrateException.invalid("%s[%d] holds half of a surrogate pair", name, index);
      }
      ++index;
    }
    return new Packed(Tensor.of(context, DType.UINT8, bytes.toByteArray()), Tensor.of(context, offsets));
  }

  private <T> T read(long tokens, int array, Function<Tensor, T> copy) {
    long[] fields = new long[Layout.FIELDS];
    Native.serrateTokensDescribe(tokens, array, fields);
    try (Tensor view = Tensor.wrapMemory(context, Layout.dtypeIn(fields), fields[0], Layout.shapeIn(fields))) {
      return copy.apply(view);
    }
  }
}
