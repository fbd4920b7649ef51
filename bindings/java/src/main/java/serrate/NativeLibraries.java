package serrate;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;

/** Loads the native libraries that the jar carries. */
final class NativeLibraries {
  private static final String FOLDER_PROPERTY = "serrate.tmpdir";
  // In this order, so that the second finds the first by its soname.
  private static final List<String> NAMES = List.of("libserrate.so.1", "libserrate_jni.so");

  private NativeLibraries() {}

  static void load() {
    Path parent = Path.of(System.getProperty(FOLDER_PROPERTY, System.getProperty("java.io.tmpdir"))).toAbsolutePath();
    try {
      // Only its owner can write to it, and no other class loader has it.
      Path folder = Files.createTempDirectory(parent, "serrate");
      try {
        for (String name : NAMES) {
          unpackAndLoad(name, folder.resolve(name));
        }
      } finally {
        Files.delete(folder);
      }
    } catch (IOException cause) {
      throw failure("cannot unpack its native libraries under " + parent + " (" + cause + ")", cause);
    }
  }

  private static void unpackAndLoad(String name, Path file) throws IOException {
    String platform = System.getProperty("os.name").toLowerCase(Locale.ROOT) + "-" + System.getProperty("os.arch");
    try (InputStream bytes = NativeLibraries.class.getResourceAsStream("/META-INF/native/" + platform + "/" + name)) {
      if (bytes == null) {
        throw new UnsatisfiedLinkError("this serrate jar has no " + name + " for " + platform);
      }
      Files.copy(bytes, file);
      try {
        System.load(file.toString());
      } catch (UnsatisfiedLinkError cause) {
        throw failure("cannot load " + cause.getMessage() + ". It needs libgomp and libstdc++", cause);
      }
    } finally {
      Files.deleteIfExists(file);
    }
  }

  private static UnsatisfiedLinkError failure(String what, Throwable cause) {
    var error = new UnsatisfiedLinkError(
        "serrate " + what + ". -D" + FOLDER_PROPERTY + " names a folder that can be written and is not noexec.");
    error.initCause(cause);
    return error;
  }
}
