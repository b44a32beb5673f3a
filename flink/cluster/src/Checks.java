package io.siltstone.cluster;

import java.time.Duration;
import java.time.Instant;
import java.util.concurrent.Callable;

/** Assertions about now, and about eventually. */
final class Checks {
    /** Only turns a hang into a failure. */
    static final Duration PATIENCE = Duration.ofMinutes(2);

    private Checks() {}

    static void check(boolean condition, String format, Object... arguments) {
        if (!condition) {
            throw new AssertionError(format.formatted(arguments));
        }
    }

    static void await(String what, Callable<Boolean> condition) throws Exception {
        Instant deadline = Instant.now().plus(PATIENCE);
        while (!condition.call()) {
            check(Instant.now().isBefore(deadline), "Gave up waiting for %s", what);
            Thread.sleep(100);
        }
    }
}
