package io.siltstone.flink;

import java.util.List;
import org.apache.flink.metrics.Gauge;
import org.apache.flink.metrics.MetricGroup;

/** The gauges of one store. Once it is closed they keep their last values. */
final class StoreMetrics {
    /** In the order of {@link Native#stats}. */
    private static final List<String> NAMES = List.of(
            "files", "runs", "memtableBytes", "cacheBytes",
            "fileBytes", "flushedBytes", "compactedBytes", "expiredEntries",
            "stalledForFlushMs", "stalledForCompactionMs", "stalledForMemoryMs", "stalledForMapsMs");

    private StoreMetrics() {}

    static void register(MetricGroup operator, Store store) {
        MetricGroup group = operator.addGroup("siltstone");
        long id = store.id();
        long[] figures = new long[NAMES.size()];
        for (String name : NAMES) {
            group.gauge(name, (Gauge<Long>) () -> {
                synchronized (figures) {
                    Native.stats(id, figures);
                    return figures[NAMES.indexOf(name)];
                }
            });
        }
        group.gauge("slotMemoryUsedBytes", (Gauge<Long>) store::budgetUsedBytes);
        group.gauge("slotMemoryLimitBytes", (Gauge<Long>) store.budgetSize()::getBytes);
    }
}
