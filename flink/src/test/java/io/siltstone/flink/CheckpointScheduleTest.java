package io.siltstone.flink;

import static io.siltstone.flink.Slot.SILTSTONE;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.runtime.checkpoint.CheckpointType;
import org.apache.flink.runtime.checkpoint.SnapshotType;
import org.apache.flink.util.function.RunnableWithException;
import org.apache.flink.util.function.ThrowingConsumer;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Checkpoints overlap, fail and are cancelled, notifications come late or never, and the task fails over. Every
 * retained checkpoint must restore what the state was when it began, and no other file may remain.
 */
class CheckpointScheduleTest {
    private static final int CONCURRENT_MAX = 4;

    @AutoClose
    private final Slot slot = new Slot();

    private final Coordinator job = new Coordinator(slot);
    private final Map<Long, Map<String, Object>> expected = new HashMap<>();
    private final List<Coordinator.Snapshot> pending = new ArrayList<>();
    private final List<RunnableWithException> notifications = new ArrayList<>();
    private Random random;
    private Twins twins;

    @ParameterizedTest(name = "seed {0}")
    @ValueSource(longs = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12})
    void retainedCheckpointsRestoreExactlyAndNothingLeaks(long seed) throws Exception {
        random = new Random(seed);
        job.retainedMax = seed % 4 == 0 ? 2 : 1;
        twins = new Twins(slot, StateTtlConfig.DISABLED, seed);
        twins.run(300);
        for (int step = 0; step < 200; step++) {
            switch (random.nextInt(16)) {
                case 0, 1, 2, 3 -> begin();
                case 4, 5, 6, 7, 8, 9 -> advance();
                case 10, 11, 12, 13 -> deliver();
                case 14 -> twins.subject.compact();
                default -> failOver();
            }
        }
        abortBefore(Long.MAX_VALUE);
        assertThat(job.retained).hasSize(job.retainedMax);
        // The registry drops an aborted checkpoint's files once later ones subsume it.
        job.checkpoint(twins.subject.backend);
        job.checkpoint(twins.subject.backend);
        job.assertNoFileLeaked();
    }

    @Test
    void aFailureAtAnyCallToStorageLeavesNoFile() throws Exception {
        atEveryCall(checkpoint -> {
            throw new IOException("storage is down");
        });
    }

    @Test
    void aCancellationAtAnyCallToStorageLeavesNoFile() throws Exception {
        atEveryCall(Coordinator.Snapshot::cancel);
    }

    private void atEveryCall(ThrowingConsumer<Coordinator.Snapshot, IOException> disturbance) throws Exception {
        twins = new Twins(slot);
        twins.run(300);
        job.checkpoint(twins.subject.backend);
        Map<String, Object> contents = twins.run(300);
        for (int call = 0; ; call++) {
            var reached = new AtomicBoolean();
            var checkpoint = job.begin(CheckpointType.FULL_CHECKPOINT, twins.subject.backend);
            checkpoint.atCall(call, () -> {
                reached.set(true);
                disturbance.accept(checkpoint);
            });
            Throwable failure = catchThrowable(checkpoint::upload);
            if (!reached.get()) {
                assertThat(call).isPositive();
                assertThat(slot.contentsOf(checkpoint.complete().handles())).isEqualTo(contents);
                return;
            }
            assertThat(failure).isInstanceOfAny(ExecutionException.class, CancellationException.class);
            checkpoint.abort().announceAbort();
            job.assertNoFileLeaked();
        }
    }

    private void begin() throws Exception {
        if (pending.size() < CONCURRENT_MAX) {
            Map<String, Object> contents = twins.run(random.nextInt(3) * 20);
            SnapshotType type = random.nextInt(8) == 0 ? CheckpointType.FULL_CHECKPOINT : CheckpointType.CHECKPOINT;
            var checkpoint = job.begin(type, twins.subject.backend);
            expected.put(checkpoint.id, contents);
            pending.add(checkpoint);
        }
    }

    private void advance() throws Exception {
        if (pending.isEmpty()) {
            return;
        }
        var checkpoint = pending.get(random.nextInt(pending.size()));
        if (random.nextInt(8) == 0) {
            abort(checkpoint);
        } else if (checkpoint.results.isEmpty()) {
            upload(checkpoint);
        } else if (random.nextInt(4) == 0) {
            checkpoint.acknowledge();
        } else {
            pending.remove(checkpoint.complete());
            notifications.add(checkpoint::confirm);
            abortBefore(checkpoint.id);
            for (var retained : job.retained) {
                assertThat(slot.contentsOf(retained.handles())).isEqualTo(expected.get(retained.id));
            }
        }
    }

    private void upload(Coordinator.Snapshot checkpoint) throws Exception {
        var disturbed = new AtomicBoolean();
        boolean cancel = random.nextBoolean();
        if (random.nextInt(4) == 0) {
            checkpoint.atCall(random.nextInt(6), () -> {
                disturbed.set(true);
                if (!cancel) {
                    throw new IOException("storage is down");
                }
                checkpoint.cancel();
            });
        }
        try {
            checkpoint.upload();
        } catch (ExecutionException | CancellationException e) {
            if (!disturbed.get()) {
                throw e;
            }
            abort(checkpoint);
        }
    }

    /** Delivers one notification, in any order, or loses it. */
    private void deliver() throws Exception {
        if (!notifications.isEmpty()) {
            RunnableWithException notification = notifications.remove(random.nextInt(notifications.size()));
            if (random.nextInt(5) != 0) {
                notification.run();
            }
        }
    }

    private void failOver() throws Exception {
        // The twins must stay alike, so the task fails right after a checkpoint, before it hears of that.
        abortBefore(Long.MAX_VALUE);
        var last = job.begin(CheckpointType.CHECKPOINT, twins.subject.backend).upload().complete();
        expected.put(last.id, twins.reference.contents());
        notifications.clear();
        Slot.dispose(twins.subject.backend);
        twins.subject = slot.restore(SILTSTONE, last.handles());
    }

    private void abortBefore(long id) throws Exception {
        while (!pending.isEmpty() && pending.get(0).id < id) {
            abort(pending.get(0));
        }
    }

    private void abort(Coordinator.Snapshot checkpoint) throws Exception {
        pending.remove(checkpoint.abort());
        notifications.add(checkpoint::announceAbort);
    }
}
