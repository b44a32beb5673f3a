package io.siltstone.flink;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.flink.util.ExceptionUtils;
import org.apache.flink.util.function.ThrowingConsumer;

/** Moves several files at once. */
record Transfers(int threads) {
    /** After a failure no further one is begun. It returns only when none is running, even if interrupted. */
    void each(List<String> names, ThrowingConsumer<String, IOException> transfer) throws Exception {
        Queue<String> waiting = new ConcurrentLinkedQueue<>(names);
        AtomicReference<Throwable> failure = new AtomicReference<>();
        Runnable work = () -> {
            try {
                for (String name; failure.get() == null && (name = waiting.poll()) != null; ) {
                    transfer.accept(name);
                }
            } catch (Throwable e) {
                failure.compareAndSet(null, e);
            }
        };
        List<CompletableFuture<Void>> helpers = new ArrayList<>();
        try {
            while (helpers.size() + 1 < Math.min(threads, names.size())) {
                helpers.add(CompletableFuture.runAsync(work, job -> new Thread(job, "siltstone-transfer").start()));
            }
            work.run();
        } finally {
            helpers.forEach(CompletableFuture::join);
        }
        if (failure.get() != null) {
            ExceptionUtils.rethrowException(failure.get());
        }
    }
}
