package io.siltstone.flink;

import static io.siltstone.flink.Slot.ROCKSDB;
import static io.siltstone.flink.Slot.SILTSTONE;
import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.runtime.checkpoint.CheckpointType;
import org.apache.flink.runtime.checkpoint.SnapshotType;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Flink hides expired state. The backend must reclaim that, and nothing else. */
class TtlTest {
    private static final Duration TTL = Duration.ofMillis(100);
    private static final StateTtlConfig EXPIRING = StateTtlConfig.newBuilder(TTL).build();
    private static final int KINDS = 6;

    @AutoClose
    private final Slot slot = new Slot();

    private final Coordinator job = new Coordinator(slot);

    @Test
    void everyKindIsReclaimedWithoutBeingRead() throws Exception {
        Operator operator = open(EXPIRING, List.of());
        fill(operator, "first");
        operator.compact();
        long bytesBefore = slot.gauge("fileBytes");
        assertThat(operator.rows()).isEqualTo(KINDS * Operator.KEYS);

        slot.nowMs = 100;
        operator.compact();
        assertThat(operator.rows()).isZero();
        assertThat(slot.gauge("fileBytes")).isLessThan(bytesBefore);
        assertThat(slot.gauge("expiredEntries")).isGreaterThanOrEqualTo(KINDS * Operator.KEYS);
    }

    @ParameterizedTest
    @ValueSource(strings = {"running", "checkpoint", "savepoint"})
    void listsAndMapsLoseOnlyTheirExpiredElements(String origin) throws Exception {
        Operator operator = open(EXPIRING, List.of());
        operator.select("key");
        operator.addToEach("old");
        operator.list.addAll(List.of(",", "", "long".repeat(100)));
        operator.map.put("null", null);
        slot.nowMs = 50;
        operator.addToEach("young,");
        if (!origin.equals("running")) {
            SnapshotType type = origin.equals("checkpoint") ? CheckpointType.CHECKPOINT : Coordinator.CANONICAL;
            operator = open(EXPIRING, job.take(type, operator.backend).handles());
            operator.select("key");
        }
        slot.nowMs = 100;
        operator.compact();

        // A new backend has no cached rows, and with the clock turned back Flink hides nothing in its files.
        var compacted = job.checkpoint(operator.backend).handles();
        slot.nowMs = 50;
        operator = open(EXPIRING, compacted);
        operator.select("key");
        assertThat(operator.list.get()).containsExactly("young,");
        assertThat(operator.fixedList.get()).containsExactly(6L);
        assertThat(operator.map.keys()).containsExactly("young,");
        assertThat(operator.value.value()).isEqualTo("young,");
    }

    @Test
    void aClockThatJumpsForwardAndBackLosesNothingWrittenAfterwards() throws Exception {
        Operator operator = open(EXPIRING, List.of());
        operator.select("early");
        operator.addToEach("before");
        slot.nowMs = 1_000_000;
        job.checkpoint(operator.backend);
        operator.compact();
        assertThat(operator.rows()).isZero();

        slot.nowMs = 10;
        Operator reference = new Operator(slot.open(ROCKSDB, List.of()), EXPIRING);
        fill(reference, "after");
        fill(operator, "after");
        var checkpoint = job.checkpoint(operator.backend);
        operator.compact();
        assertThat(operator.contents()).hasSize(KINDS * Operator.KEYS).isEqualTo(reference.contents());
        assertThat(open(EXPIRING, checkpoint.handles()).contents()).isEqualTo(reference.contents());
    }

    @Test
    void anExpiredValueDoesNotUncoverAnOlderOne() throws Exception {
        Operator operator = open(EXPIRING, List.of());
        operator.select("key");
        slot.nowMs = 1_000;
        operator.value.update("older, with a later timestamp");
        operator.compact();
        slot.nowMs = 0;
        operator.value.update("newer");
        slot.nowMs = 100;
        job.checkpoint(operator.backend);
        operator.compact();
        assertThat(operator.value.value()).isNull();
    }

    @ParameterizedTest
    @CsvSource({"-1000, 100, -901", "10, 9223372036854775807, 9223372036854775806", "1000, 100, 0"})
    void extremeTimesDoNotExpireStateEarly(long writtenMs, long ttlMs, long laterMs) throws Exception {
        Operator operator = open(StateTtlConfig.newBuilder(Duration.ofMillis(ttlMs)).build(), List.of());
        slot.nowMs = writtenMs;
        fill(operator, "text");
        slot.nowMs = laterMs;
        operator.compact();
        assertThat(operator.contents()).hasSize(KINDS * Operator.KEYS);
    }

    @Test
    void nothingIsReclaimedWhenBackgroundCleanupIsOff() throws Exception {
        Operator operator = open(StateTtlConfig.newBuilder(TTL).disableCleanupInBackground().build(), List.of());
        fill(operator, "text");
        slot.nowMs = 1_000;
        operator.compact();
        assertThat(operator.rows()).isEqualTo(KINDS * Operator.KEYS);
    }

    @Test
    void aRestoredJobMayLengthenItsTtl() throws Exception {
        Operator before = open(EXPIRING, List.of());
        fill(before, "text");
        var handles = job.checkpoint(before.backend).handles();

        slot.nowMs = 500;
        var backend = (SiltstoneKeyedStateBackend<String>) slot.open(SILTSTONE, handles);
        backend.compact();
        var after = new Operator(backend, StateTtlConfig.newBuilder(Duration.ofSeconds(1)).build());
        after.compact();
        assertThat(after.contents()).hasSize(KINDS * Operator.KEYS);
        slot.nowMs = 1_000;
        after.compact();
        assertThat(after.rows()).isZero();
    }

    @Test
    void ttlCanBeSwitchedOnAndOff() throws Exception {
        Operator plain = slot.start(SILTSTONE);
        fill(plain, "first");
        fill(plain, "second");
        plain.map.put("null", null);
        Map<String, Object> expected = plain.contents();

        slot.nowMs = 1_000;
        Operator on = open(EXPIRING, job.checkpoint(plain.backend).handles());
        slot.nowMs = 1_099;
        on.compact();
        assertThat(on.contents()).isEqualTo(expected);
        var withTtl = job.checkpoint(on.backend).handles();
        slot.nowMs = 1_100;
        on.compact();
        assertThat(on.rows()).isZero();

        Operator off = slot.restore(SILTSTONE, withTtl);
        slot.nowMs = Long.MAX_VALUE;
        off.compact();
        assertThat(off.contents()).isEqualTo(expected);
        assertThat(slot.contentsOf(job.checkpoint(off.backend).handles())).isEqualTo(expected);
    }

    private Operator open(StateTtlConfig ttl, List<KeyedStateHandle> handles) throws Exception {
        return new Operator(slot.open(SILTSTONE, handles), ttl);
    }

    private static void fill(Operator operator, String text) throws Exception {
        for (int key = 0; key < Operator.KEYS; key++) {
            operator.select(Operator.key(key));
            operator.addToEach(text);
        }
    }
}
