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

  // The heap is small and resident from the start, so a leak in it ends the program, and any other shows.
  private Outcome run(Class<?> program, DeviceInfo.Path path, Path unpackTo) throws Exception {
    return run(program, path, "-Dserrate.tmpdir=" + unpackTo);
  }

  private Outcome run(Class<?> program, DeviceInfo.Path path, String property) throws Exception {
    Path log = folder.resolve("log");
    Process process = new ProcessBuilder(System.getProperty("java.home") + "/bin/java", property, "-cp",
        System.getProperty("java.class.path"), "-XX:ErrorFile=" + folder.resolve("crash"), "-Xms32m", "-Xmx32m",
        "-XX:+AlwaysPreTouch", "-XX:TieredStopAtLevel=1", program.getName(), path.name())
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
    Outcome outcome = run(ExitsUnderLoad.class, context.device().path(), unpackTo);
    assertEquals(ExitsUnderLoad.STATUS, outcome.status, outcome.output);
    assertArrayEquals(new String[0], unpackTo.toFile().list());
  }

  @OnEachDevice
  void memoryIsFlatOver100000Calls(Context context) throws Exception {
    Outcome outcome = run(RepeatsCalls.class, context.device().path(), folder);
    assertEquals(0, outcome.status, outcome.output);
    long[] growth =
        outcome.output.lines().filter(line -> line.matches("-?\\d+")).mapToLong(Long::parseLong).sorted().toArray();
    // Pools grow in steps; a leak grows in every period, by 32 bytes a call or more.
    assertTrue(growth[RepeatsCalls.PERIODS / 2] < 16 * RepeatsCalls.CALLS_IN_EACH, outcome.output);
  }

  @Test
  void librariesAreNotLoadedWhereAnotherUserCouldReplaceThem() throws Exception {
    Path shared = Files.createDirectory(folder.resolve("shared")).toRealPath();
    Path own = Files.createDirectory(shared.resolve("own"));
    Files.setAttribute(shared, "unix:mode", 0777);
    for (Path unpackTo : new Path[] {shared, own, Files.createSymbolicLink(folder.resolve("link"), own)}) {
      Outcome outcome = run(ExitsUnderLoad.class, DeviceInfo.Path.CPU, "-Djava.io.tmpdir=" + unpackTo);
      assertTrue(outcome.output.contains("another user could replace " + shared), outcome.output);
    }
    assertArrayEquals(new String[0], own.toFile().list());
    Files.setAttribute(shared, "unix:mode", 01777);
    Outcome outcome = run(ExitsUnderLoad.class, DeviceInfo.Path.CPU, "-Djava.io.tmpdir=" + shared);
    assertEquals(ExitsUnderLoad.STATUS, outcome.status, outcome.output);
  }

  @Test
  void aFolderThatCannotTakeTheLibrariesIsNamed() throws Exception {
    Path missing = folder.resolve("missing");
    Outcome outcome = run(ExitsUnderLoad.class, DeviceInfo.Path.CPU, missing);
    assertTrue(outcome.output.contains("cannot unpack its native libraries under " + missing), outcome.output);
  }
}
