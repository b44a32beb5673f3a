package io.siltstone.flink.benches;

import java.time.Duration;

/** The processor time of the whole JVM: native background threads, the collector and the compiler included. */
public final class ProcessCpu {
    private static final Duration SAMPLE = Duration.ofMillis(100);
    private static final int SAMPLES_MAX = 600;

    private ProcessCpu() {}

    public static Duration used() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow();
    }

    /** Waits, for a minute at most, until flushes and compactions left over from earlier work have ended. */
    public static void awaitIdle() throws InterruptedException {
        for (int sample = 0; sample < SAMPLES_MAX; sample++) {
            Duration before = used();
            Thread.sleep(SAMPLE.toMillis());
            if (used().minus(before).compareTo(SAMPLE.dividedBy(5)) < 0) return;
        }
        System.err.println("  warning: background work has not ended");
    }
}
