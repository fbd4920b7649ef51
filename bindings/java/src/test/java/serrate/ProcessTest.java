package serrate;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ProcessTest {
  @TempDir Path folder;

  private record Outcome(int status, String output) {}

  private Outcome runExitsUnderLoad(DeviceInfo.Path path, Path unpackTo) throws Exception {
    Path log = folder.resolve("log");
    Process process = new ProcessBuilder(System.getProperty("java.home") + "/bin/java", "-Dserrate.tmpdir=" + unpackTo,
        "-cp", System.getProperty("java.class.path"), "-XX:ErrorFile=" + folder.resolve("crash"),
        ExitsUnderLoad.class.getName(), path.name())
                          .redirectErrorStream(true)
                          .redirectOutput(log.toFile())
                          .start();
    try {
      assertTrue(process.waitFor(120, TimeUnit.SECONDS), "the JVM hangs");
      return new Outcome(process.exitValue(), Files.readString(log));
    } finally {
      process.destroyForcibly();
    }
  }

  @OnEachDevice
  void theJvmExitsCleanlyUnderRunningCallsAndLeavesNoFiles(Context context) throws Exception {
    Path unpackTo = Files.createDirectory(folder.resolve("libraries"));
    Outcome outcome = runExitsUnderLoad(context.device().path(), unpackTo);
    assertEquals(ExitsUnderLoad.STATUS, outcome.status, outcome.output);
    assertArrayEquals(new String[0], unpackTo.toFile().list());
  }

  @Test
  void aFolderThatCannotTakeTheLibrariesIsNamed() throws Exception {
    Path missing = folder.resolve("missing");
    Outcome outcome = runExitsUnderLoad(DeviceInfo.Path.CPU, missing);
    assertTrue(outcome.output.contains("cannot unpack its native libraries under " + missing), outcome.output);
  }
}
