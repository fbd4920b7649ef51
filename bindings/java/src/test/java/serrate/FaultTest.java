package serrate;

import static serrate.Support.assertFails;
import static serrate.Support.assertFault;

import org.junit.jupiter.api.function.Executable;

class FaultTest {
  private static final String TEXT = "fault in attention: q_offsets[2] is 2";

  private static SmallBatch badBatch(Stream stream) {
    return new SmallBatch(SmallBatch.of(stream, 1).x(), Support.ints(stream, 0, 5, 2, 8), null);
  }

  private static void assertReports(Executable call) {
    assertFails(SerrateException.Code.FAULT, TEXT, call);
  }

  @OnEachDevice
  void isReportedOnceAndLeavesTheContextUsable(Context context) {
    assertFault(context, TEXT, () -> badBatch(context).run(context, null));
    SmallBatch.of(context, 2).verify(context);
  }

  @OnEachDevice(gpuOnly = true)
  void reachesTheNextReadCallOrClose(Context context) {
    SmallBatch batch = badBatch(context);
    Tensor out = batch.run(context, null);
    assertReports(out::toFloatArray);

    batch.run(context, out);
    assertReports(() -> {
      for (long deadline = System.nanoTime() + 10_000_000_000L; System.nanoTime() < deadline;) {
        out.clear(context);
      }
    });

    batch.run(context, out);
    assertReports(context::close);
  }

  @OnEachDevice
  void goesToAStatusTensor(Context context) {
    SmallBatch batch = badBatch(context);
    Tensor x = batch.x();
    Tensor status = Tensor.status(context);
    Runnable call =
        () -> Attention.forward(context, x, x, x, new Attention.Options().qOffsets(batch.offsets()).status(status));
    if (context.device().type() == DeviceInfo.Type.CPU) {
      assertReports(call::run);
    } else {
      call.run();
    }
    context.synchronize();
    assertReports(status::checkStatus);

    Attention.forward(context, x, x, x, new Attention.Options().status(status));
    status.checkStatus();
    Support.assertInvalid("Tensor.status()", x::checkStatus);
  }
}
