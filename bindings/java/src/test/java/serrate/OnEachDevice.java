package serrate;

import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.junit.jupiter.api.TestTemplate;
import org.junit.jupiter.api.extension.ExtendWith;

/** Marks a test that takes a Context, and runs with a fresh one of each back end. */
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
@TestTemplate
@ExtendWith(Backends.class)
@interface OnEachDevice {
  /** Leaves out the CPU, and skips the test if there is no GPU. */
  boolean gpuOnly() default false;
}
