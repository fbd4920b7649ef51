package serrate;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;

class TokenizerTest {
  static final String SMILE = "\uD83D\uDE00";
  static final String JSON = "{'normalizer':{'type':'Lowercase'},'pre_tokenizer':{'type':'BertPreTokenizer'},"
      + "'post_processor':{'type':'BertProcessing','cls':['<s>',1],'sep':['</s>',2]},"
      + "'model':{'unk_token':'?','continuing_subword_prefix':'##','max_input_chars_per_word':100,"
      + "'vocab':{'?':0,'<s>':1,'</s>':2,'cat':3,'##s':4,'" + SMILE + "':5}}}";

  @TempDir Path folder;

  private Tokenizer load() throws IOException {
    return Tokenizer.load(Files.writeString(folder.resolve("tokenizer.json"), JSON.replace('\'', '"')));
  }

  private static void assertRefused(String words, Executable call) {
    String message = assertThrows(SerrateException.class, call).getMessage();
    assertTrue(message.contains(words), message);
  }

  @Test
  void givesPackedIds() throws IOException {
    try (Tokenizer tokenizer = load()) {
      Tokenizer.Tokens tokens = tokenizer.encode(List.of("CATS " + SMILE, "", "a\0b"));
      assertArrayEquals(new int[] {1, 3, 4, 5, 2, 1, 2, 1, 0, 2}, tokens.ids());
      assertArrayEquals(new long[] {0, 5, 7, 10}, tokens.offsets());
      Tokenizer.Tokens pair = tokenizer.encode(List.of("cats cats"), List.of(SMILE), 6);
      assertArrayEquals(new int[] {1, 3, 4, 2, 5, 2}, pair.ids());
      assertArrayEquals(new int[] {0, 0, 0, 0, 1, 1}, pair.typeIds());
      assertArrayEquals(new long[] {0}, tokenizer.encode(List.of()).offsets());
    }
  }

  @Test
  void badInputIsNamed() {
    assertRefused("is a folder", () -> Tokenizer.load(folder));
    assertRefused("contents is not JSON", () -> Tokenizer.parse(new byte[0], 0));
    Tokenizer tokenizer = Tokenizer.parse(JSON.replace('\'', '"').getBytes(StandardCharsets.UTF_8), 1);
    assertRefused("texts[1] holds half of a surrogate pair", () -> tokenizer.encode(List.of("cat", "\uD83D")));
    assertRefused("pairs[0] is null", () -> tokenizer.encode(List.of("cat"), Arrays.asList((String) null), 0));
    assertRefused("1 texts and 0 pairs", () -> tokenizer.encode(List.of("cat"), List.of(), 0));
    tokenizer.close();
    assertThrows(IllegalStateException.class, () -> tokenizer.encode(List.of("cat")));
  }
}
