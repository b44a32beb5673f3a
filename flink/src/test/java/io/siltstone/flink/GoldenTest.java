package io.siltstone.flink;

import static io.siltstone.flink.GoldenHistory.KEY_GROUPS;
import static org.apache.flink.runtime.state.KeyGroupRangeAssignment.assignToKeyGroup;
import static org.apache.flink.runtime.state.KeyGroupRangeAssignment.computeKeyGroupRangeForOperatorIndex;
import static org.assertj.core.api.Assertions.assertThat;

import io.siltstone.flink.GoldenHistory.Kind;
import io.siltstone.flink.GoldenHistory.Row;
import io.siltstone.flink.GoldenHistory.Table;
import io.siltstone.flink.GoldenHistory.Timer;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.runtime.state.KeyedStateBackend;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/**
 * Every release restores the snapshots of format 1 that {@link GoldenWriterTest} once wrote. A failure here means that
 * users lose state when they upgrade: mend the backend, and never write the fixtures again.
 */
class GoldenTest {
    @AutoClose
    private final Slot slot = new Slot();

    @ParameterizedTest(name = "{0}, subtasks: {1}")
    @CsvSource({
        "checkpoint, 1", "checkpoint, 2",
        "native-savepoint, 1", "native-savepoint, 2",
        "canonical-savepoint, 1", "canonical-savepoint, 2"
    })
    void format1IsRestored(String fixture, int subtasks) throws Exception {
        var handles = Coordinator.load(Path.of(getClass().getResource("/golden/format-1/" + fixture).toURI()));
        // The last moment at which all is live, and the first at which the first round has expired.
        long expiryMs = GoldenHistory.timeMs(0) + GoldenHistory.TTL.toMillis();
        for (long nowMs : List.of(expiryMs - 1, expiryMs)) {
            slot.nowMs = nowMs;
            for (int subtask = 0; subtask < subtasks; subtask++) {
                assertRestored(handles, computeKeyGroupRangeForOperatorIndex(KEY_GROUPS, subtasks, subtask));
            }
        }
    }

    private void assertRestored(List<KeyedStateHandle> handles, KeyGroupRange range) throws Exception {
        var assigned = handles.stream().map(handle -> handle.getIntersection(range)).filter(Objects::nonNull).toList();
        var backend = slot.open(Slot.SILTSTONE, KEY_GROUPS, range, assigned);
        var operator = new GoldenOperator(backend);
        for (Table table : GoldenHistory.TABLES) {
            List<Row> rows = table.rows().stream()
                    .filter(row -> range.contains(assignToKeyGroup(row.key(), KEY_GROUPS)))
                    .toList();
            assertThat(rows).isNotEmpty();
            if (table.kind() == Kind.TIMERS) {
                assertThat(operator.fire(table, Long.MAX_VALUE)).as(table.name()).isEqualTo(rows.stream()
                        .flatMap(row -> GoldenHistory.pendingTimers(row).stream())
                        .sorted(Comparator.comparingLong(Timer::timeMs))
                        .toList());
                continue;
            }
            // An expired row may be listed until it is reclaimed.
            assertThat(listed(backend, table)).as(table.name())
                    .doesNotHaveDuplicates()
                    .containsAll(liveAt(rows, slot.nowMs))
                    .isSubsetOf(liveAt(rows, GoldenHistory.timeMs(0)));
            for (Row row : rows) {
                assertThat(operator.read(row)).as("%s at %d", row, slot.nowMs)
                        .isEqualTo(GoldenHistory.expected(row, slot.nowMs));
            }
        }
        if (range.contains(assignToKeyGroup(GoldenHistory.BALLAST_KEY, KEY_GROUPS))) {
            assertThat(operator.ballast().value()).isEqualTo(GoldenHistory.BALLAST);
        }
        Slot.dispose(backend);
    }

    private static List<Tuple2<String, Object>> listed(KeyedStateBackend<String> backend, Table table) {
        try (var rows = backend.getKeysAndNamespaces(table.name())) {
            return rows.toList();
        }
    }

    private static List<Tuple2<String, Object>> liveAt(List<Row> rows, long nowMs) {
        return rows.stream()
                .filter(row -> GoldenHistory.expected(row, nowMs) != null)
                .map(row -> Tuple2.of(row.key(), row.namespace()))
                .toList();
    }
}
