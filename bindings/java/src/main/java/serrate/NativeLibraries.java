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
  private static final int WRITABLE_BY_ALL = 02;
  private static final int STICKY = 01000;
  // In this order, so that the second finds the first by its soname.
  private static final List<String> NAMES = List.of("libserrate.so.1", "libserrate_jni.so");

  private NativeLibraries() {}

  static void load() {
    String chosen = System.getProperty(FOLDER_PROPERTY, "");
    Path parent = Path.of(chosen.isEmpty() ? System.getProperty("java.io.tmpdir") : chosen).toAbsolutePath();
    try {
      // Only its owner can write to it, and no other class loader has it.
      Path folder = Files.createTempDirectory(parent.toRealPath(), "serrate");
      try {
        if (chosen.isEmpty()) {
          requireOutOfReach(folder);
        }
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

  // Whoever can rename a folder on the way can put other libraries in place of ours before they are loaded.
  private static void requireOutOfReach(Path folder) throws IOException {
    int user = attribute(folder, "uid");
    for (Path child = folder; child.getParent() != null; child = child.getParent()) {
      int mode = attribute(child.getParent(), "mode");
      int owner = attribute(child, "uid");
      if ((mode & WRITABLE_BY_ALL) != 0 && ((mode & STICKY) == 0 || (owner != 0 && owner != user))) {
        throw failure(
            "will not load its native libraries from " + folder + ", since another user could replace " + child, null);
      }
    }
  }

  private static int attribute(Path path, String name) throws IOException {
    return (Integer) Files.getAttribute(path, "unix:" + name);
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
        throw failure("cannot load " + cause.getMessage() + ". It needs libstdc++", cause);
      }
    } finally {
      Files.deleteIfExists(file);
    }
  }

  private static UnsatisfiedLinkError failure(String what, Throwable cause) {
    var error = new UnsatisfiedLinkError(
        "serrate " + what + ". -D" + FOLDER_PROPERTY + " names a folder that is yours to write and is not noexec.");
    error.initCause(cause);
    return error;
  }
}
