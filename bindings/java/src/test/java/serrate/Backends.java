package serrate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assumptions.assumeFalse;

import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.junit.jupiter.api.extension.Extension;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.ParameterContext;
import org.junit.jupiter.api.extension.ParameterResolver;
import org.junit.jupiter.api.extension.TestTemplateInvocationContext;
import org.junit.jupiter.api.extension.TestTemplateInvocationContextProvider;

/** The back ends that SERRATE_TEST_BACKENDS lists, which must then exist, or else all that this machine has. */
final class Backends implements TestTemplateInvocationContextProvider {
  private static final Set<DeviceInfo> ANNOUNCED = ConcurrentHashMap.newKeySet();

  static Context open(DeviceInfo.Path path) {
    var options = new Context.Options().forcePortable(path == DeviceInfo.Path.PORTABLE);
    Context context = Context.open(path == DeviceInfo.Path.CPU ? options.cpu() : options.cuda(0));
    assertEquals(path, context.device().path());
    if (ANNOUNCED.add(context.device())) {
      System.out.println("testing on " + context.device());
    }
    return context;
  }

  private static String names() {
    String listed = System.getenv("SERRATE_TEST_BACKENDS");
    if (listed != null && !listed.isEmpty()) {
      return listed;
    }
    List<DeviceInfo> devices = Serrate.devices();
    return switch (devices.size() == 1 ? DeviceInfo.Path.NONE : devices.get(1).path()) {
      case HOPPER -> "cpu,hopper,portable";
      case PORTABLE -> "cpu,portable";
      default -> "cpu";
    };
  }

  @Override
  public boolean supportsTestTemplate(ExtensionContext test) {
    return true;
  }

  @Override
  public java.util.stream.Stream<TestTemplateInvocationContext> provideTestTemplateInvocationContexts(
      ExtensionContext test) {
    boolean gpuOnly = test.getRequiredTestMethod().getAnnotation(OnEachDevice.class).gpuOnly();
    var chosen = List.of(names().split(",")).stream().filter(name -> !gpuOnly || !name.equals("cpu")).toList();
    assumeFalse(chosen.isEmpty(), "needs a GPU");
    return chosen.stream().map(Invocation::new);
  }

  private record Invocation(String name) implements TestTemplateInvocationContext, ParameterResolver {
    @Override
    public String getDisplayName(int index) {
      return name;
    }

    @Override
    public List<Extension> getAdditionalExtensions() {
      return List.of(this);
    }

    @Override
    public boolean supportsParameter(ParameterContext parameter, ExtensionContext test) {
      return parameter.getParameter().getType() == Context.class;
    }

    @Override
    public Object resolveParameter(ParameterContext parameter, ExtensionContext test) {
      Context context = open(DeviceInfo.Path.valueOf(name.toUpperCase(Locale.ROOT)));
      ExtensionContext.Store.CloseableResource closer = context::close;
      test.getStore(ExtensionContext.Namespace.GLOBAL).put(context, closer);
      return context;
    }
  }
}
