package serrate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;

/** Compares the package with the public headers. */
class CoverageTest {
  private static final Path REPOSITORY = Path.of(System.getProperty("serrate.repository"));

  private static List<String> textsIn(String folder) throws IOException {
    List<String> texts = new ArrayList<>();
    try (var files = Files.newDirectoryStream(REPOSITORY.resolve(folder))) {
      for (Path file : files) {
        texts.add(Files.readString(file));
      }
    }
    return texts;
  }

  private static List<MatchResult> matches(String pattern, String text) {
    List<MatchResult> found = Pattern.compile(pattern).matcher(text).results().toList();
    assertFalse(found.isEmpty(), pattern);
    return found;
  }

  private static String camelCase(String name) {
    return Pattern.compile("(?:^|_)(.)").matcher(name).replaceAll(start -> start.group(1).toUpperCase(Locale.ROOT));
  }

  @Test
  void everyEntryAndArgumentIsOffered() throws IOException {
    String headers = String.join("", textsIn("include/serrate"));
    List<String> layer = textsIn("bindings/java/src/main/java/serrate");
    List<String> unused = new ArrayList<>();
    for (MatchResult entry : matches("(?m)^SERRATE_API [^(]*\\bserrate_(\\w+)\\(", headers)) {
      var use = Pattern.compile("\\bNative(\\.|::)serrate" + camelCase(entry.group(1)) + "\\b");
      if (layer.stream().noneMatch(use.asPredicate())) {
        unused.add("serrate_" + entry.group(1));
      }
    }
    for (MatchResult struct : matches("(?s)typedef struct (serrate_\\w+_(?:args|options)) \\{(.*?)\\n\\}", headers)) {
      String users = String.join("", layer.stream().filter(text -> text.contains(camelCase(struct.group(1)))).toList());
      for (MatchResult field : matches("(?m)^  \\w+ (\\w+);", struct.group(2))) {
        String name = field.group(1);
        String setter = name.startsWith("dropout_") ? "Dropout.describe(" : ".set" + camelCase(name) + "(";
        boolean isSet = name.matches("struct_size|reserved") || users.contains(setter);
        if (!users.isEmpty() && !isSet) {
          unused.add(struct.group(1) + "." + name);
        }
      }
    }
    assertEquals(List.of(), unused);
  }
}
