package io.siltstone.flink;

import static io.siltstone.flink.Slot.HEAP;
import static io.siltstone.flink.Slot.SILTSTONE;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.File;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import org.apache.flink.runtime.checkpoint.CheckpointType;
import org.apache.flink.runtime.checkpoint.SnapshotType;
import org.apache.flink.runtime.memory.MemoryManager;
import org.apache.flink.runtime.metrics.MetricNames;
import org.apache.flink.streaming.api.operators.TimerHeapInternalTimer;
import org.apache.flink.util.function.RunnableWithException;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** What a backend takes from its slot, what it reports, and that native memory is out of reach once it is freed. */
class LifecycleTest {
    @AutoClose
    private final Slot slot = new Slot();

    private final Coordinator job = new Coordinator(slot);

    @Test
    void backendsInASlotShareOneLeaseOfManagedMemory() throws Exception {
        MemoryManager memory = slot.environment.getMemoryManager();
        var first = slot.open(SILTSTONE, List.of());
        Operator second = slot.start(SILTSTONE);
        assertThat(memory.availableMemory()).isEqualTo(memory.getMemorySize() / 2);
        Slot.dispose(first);
        assertThat(memory.availableMemory()).isEqualTo(memory.getMemorySize() / 2);
        assertThat(second.run(1, 500)).isEqualTo(slot.start(HEAP).run(1, 500));
        Slot.dispose(second.backend);
        slot.assertReleased();
    }

    @Test
    void filesGoToTheConfiguredDirectory() throws Exception {
        File chosen = slot.directory.resolve("chosen").toFile();
        slot.config.setString(SiltstoneOptions.LOCAL_DIRECTORIES.key(), chosen.getPath());
        var backend = slot.open(SILTSTONE, List.of());
        assertThat(chosen.list()).singleElement().asString().startsWith("siltstone-");
        Slot.dispose(backend);
        assertThat(chosen).isEmptyDirectory();
    }

    @Test
    void useAfterDisposeThrows() throws Exception {
        Operator operator = slot.start(SILTSTONE);
        operator.select("key");
        operator.addToEach("text");
        Iterator<String> unread = operator.map.keys().iterator();
        Slot.dispose(operator.backend);
        List<RunnableWithException> uses = List.of(
                () -> operator.value.value(),
                () -> operator.value.update("text"),
                () -> operator.value.clear(),
                () -> operator.list.add("text"),
                () -> operator.list.get(),
                () -> operator.map.put("text", "text"),
                () -> operator.map.isEmpty(),
                () -> {
                    unread.next();
                    unread.remove();
                },
                () -> operator.timers.add(new TimerHeapInternalTimer<>(1, "key", "")),
                () -> operator.backend.getKeys("value", "").count(),
                () -> job.checkpoint(operator.backend),
                () -> job.take(Coordinator.CANONICAL, operator.backend));
        for (int i = 0; i < uses.size(); i++) {
            assertThatThrownBy(uses.get(i)::run, "use %d", i).isInstanceOf(Exception.class);
        }
    }

    static List<SnapshotType> snapshotTypes() {
        return List.of(CheckpointType.CHECKPOINT, Coordinator.NATIVE, Coordinator.CANONICAL);
    }

    /** Flink cancels a task's snapshots from one thread while another disposes of its backend. */
    @ParameterizedTest
    @MethodSource("snapshotTypes")
    void disposeMayRaceWithAnUpload(SnapshotType type) throws Exception {
        for (int call = 0; call < 4; call++) {
            Operator operator = slot.start(SILTSTONE);
            operator.run(call, 2_000);
            var snapshot = job.begin(type, operator.backend);
            var disposal = new FutureTask<>(() -> {
                Slot.dispose(operator.backend);
                return null;
            });
            snapshot.atCall(call, () -> {
                new Thread(disposal).start();
                snapshot.cancel();
            });
            assertThatThrownBy(snapshot::upload).isInstanceOfAny(CancellationException.class, ExecutionException.class);
            disposal.get();
            slot.assertReleased();
            job.assertNoFileLeaked();
        }
    }

    @Test
    void gaugesFollowTheStoreAndOutliveIt() throws Exception {
        Operator operator = slot.start(SILTSTONE);
        assertThat(slot.gauge("fileBytes")).isZero();
        operator.run(1, 1_000);
        operator.compact();
        assertThat(slot.gauge("fileBytes")).isPositive();
        Slot.dispose(operator.backend);
        // A reporter may still be polling.
        assertThat(slot.gauges).allSatisfy((name, gauge) -> {
            assertThat(name).startsWith("siltstone.");
            assertThat(gauge.getValue()).isInstanceOf(Number.class);
        });
    }

    @Test
    void aRestoreReportsItsDurationsAsRocksDbDoes() throws Exception {
        Operator operator = slot.start(SILTSTONE);
        operator.run(1, 100);
        slot.open(SILTSTONE, job.checkpoint(operator.backend).handles());
        assertThat(slot.initializationMetrics)
                .containsKeys(MetricNames.DOWNLOAD_STATE_DURATION, MetricNames.RESTORE_STATE_DURATION);
    }
}
