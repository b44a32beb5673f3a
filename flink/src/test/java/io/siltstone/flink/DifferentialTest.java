package io.siltstone.flink;

import static io.siltstone.flink.Slot.SILTSTONE;
import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.Map;
import java.util.Random;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.runtime.checkpoint.CheckpointType;
import org.apache.flink.runtime.checkpoint.SnapshotType;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Random operations read the same from Siltstone as from RocksDB, across flushes, compactions and restores. */
class DifferentialTest {
    @AutoClose
    private final Slot slot = new Slot();

    @ParameterizedTest(name = "seed {0}, TTL: {1}")
    @CsvSource({"1, Disabled", "2, Disabled", "3, OnCreateAndWrite", "4, OnReadAndWrite"})
    void readsMatchRocksDb(long seed, StateTtlConfig.UpdateType refresh) throws Exception {
        var ttl = StateTtlConfig.newBuilder(Duration.ofMillis(100)).setUpdateType(refresh).build();
        var twins = new Twins(slot, ttl, seed);
        var job = new Coordinator(slot);
        var random = new Random(seed);
        for (int round = 0; round < 30; round++) {
            // A read may refresh a timestamp, so both sides are scanned at the same times.
            Map<String, Object> expected = twins.run(1_500);
            switch (random.nextInt(5)) {
                case 0 -> twins.subject.compact();
                case 1 -> job.checkpoint(twins.subject.backend);
                case 2 -> {
                    SnapshotType type = random.nextBoolean() ? CheckpointType.CHECKPOINT : Coordinator.CANONICAL;
                    var handles = job.take(type, twins.subject.backend).handles();
                    Slot.dispose(twins.subject.backend);
                    twins.subject = new Operator(slot.open(SILTSTONE, handles), ttl);
                }
                default -> { }
            }
            assertThat(twins.subject.contents()).as("round %d", round).isNotEmpty().isEqualTo(expected);
            slot.nowMs += random.nextInt(6) == 0 ? 100 : random.nextInt(40);
        }
    }
}
