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

  // The files that use a struct. Those of an operation are joined by the classes that they take fields from.
  private static String usersOf(String name, String kind, List<String> layer) {
    String forward = name.equals("attention_backward") ? "attention" : name; // It takes the forward call's options.
    var use = Pattern.compile(
        camelCase("serrate_" + name + "_" + kind) + "|(Operation|Call)\\(\\s*\"" + forward + "(_backward)?\"");
    String users = String.join("", layer.stream().filter(use.asPredicate()).toList());
    StringBuilder all = new StringBuilder(users);
    for (String group : List.of("CallOptions", "Dropout", "Rotation", "KVCache")) {
      if (Pattern.compile("\\b" + group + "\\b").matcher(users).find()) {
        layer.stream().filter(Pattern.compile("(class|record) " + group + "\\b").asPredicate()).forEach(all::append);
      }
    }
    return all + (users.contains("Attention.spans(") ? "\"left_span\" \"right_span\"" : "");
  }

  @Test
  void everyFieldThatIsNamedIsInAHeader() throws IOException {
    String headers = String.join("", textsIn("include/serrate"));
    String layer = String.join("", textsIn("bindings/java/src/main/java/serrate"));
    var names =
        matches("\\.(?:set|put|output|has)\\(\\s*\"(\\w*[a-z0-9])\"", layer).stream().map(found -> found.group(1));
    assertEquals(
        List.of(), names.filter(name -> !name.equals("dropout") && !headers.contains(" " + name + ";")).toList());
  }

  @Test
  void everyEntryAndArgumentIsOffered() throws IOException {
    String headers = String.join("", textsIn("include/serrate"));
    List<String> layer = textsIn("bindings/java/src/main/java/serrate");
    List<String> unused = new ArrayList<>();
    String whole = String.join("", layer);
    for (MatchResult entry : matches("(?m)^SERRATE_API [^(]*\\bserrate_(\\w+)\\(", headers)) {
      String name = entry.group(1);
      String use = "\\bNative(\\.|::)serrate" + camelCase(name) + "\\b|(Operation|Call)\\(\\s*\""
          + name.replace("_workspace_size", "") + "\"";
      if (!Pattern.compile(use).matcher(whole).find()) {
        unused.add("serrate_" + name);
      }
    }
    for (MatchResult struct : matches("(?s)typedef struct serrate_(\\w+)_(args|options) \\{(.*?)\\n\\}", headers)) {
      String users = usersOf(struct.group(1), struct.group(2), layer);
      for (MatchResult field : matches("(?m)^  \\w+ (\\w+);", struct.group(3))) {
        String name = field.group(1);
        boolean isSet =
            users.contains(".set" + camelCase(name) + "(") || users.contains('"' + name.replaceAll("_\\d$", "_") + '"');
        if (!users.isEmpty() && !isSet && !name.matches("struct_size|reserved")) {
          unused.add(struct.group(1) + "." + name);
        }
      }
    }
    assertEquals(List.of(), unused);
  }
}
