package io.siltstone.flink;

import static io.siltstone.flink.Slot.SILTSTONE;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.ArrayList;
import java.util.Base64;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.stream.Stream;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.State;
import org.apache.flink.api.common.state.StateDescriptor;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.common.typeutils.base.LongSerializer;
import org.apache.flink.api.common.typeutils.base.StringSerializer;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.typeutils.runtime.TupleSerializer;
import org.apache.flink.runtime.checkpoint.CheckpointType;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.apache.flink.streaming.api.operators.TimerHeapInternalTimer;
import org.apache.flink.util.function.RunnableWithException;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Very large state works, and a call that cannot work fails alone. */
class LimitsTest {
    private static final int KEY_BYTES_MAX = 65_535;
    private static final int TIMER_KEY_BYTES_MAX = 65_525;
    private static final int MAP_KEY_BYTES_MAX = 16 << 20;

    @AutoClose
    private final Slot slot = new Slot();

    private final Coordinator job = new Coordinator(slot);
    private Operator operator;

    @BeforeEach
    void open() throws Exception {
        operator = slot.start(SILTSTONE);
        operator.select("key");
    }

    /** Together they exceed the backend's 32 MiB of memory. */
    @Test
    void valuesListsAndMapsOfManyMegabytes() throws Exception {
        Random random = new Random(1);
        String huge = text(random, 12 << 20);
        List<String> pieces = Stream.generate(() -> text(random, 4 << 10)).limit(2_000).toList();
        operator.value.update(huge);
        operator.list.add(huge);
        operator.list.addAll(pieces.subList(0, 1_000));
        for (String piece : pieces.subList(1_000, 2_000)) {
            operator.list.add(piece);
        }
        operator.map.put("huge", huge);
        for (String piece : pieces) {
            operator.map.put(piece.substring(0, 20), piece);
        }
        for (var type : List.of(CheckpointType.CHECKPOINT, Coordinator.CANONICAL)) {
            assertHolds(huge, pieces);
            operator = slot.restore(SILTSTONE, job.take(type, operator.backend).handles());
            operator.select("key");
        }
        operator.compact();
        assertHolds(huge, pieces);
    }

    @Test
    void theLongestKeysWork() throws Exception {
        // Four bytes go to the lengths of the key and the namespace.
        operator.select("k".repeat(KEY_BYTES_MAX - 4));
        operator.addToEach("text");
        operator.timers.add(new TimerHeapInternalTimer<>(1, "k".repeat(TIMER_KEY_BYTES_MAX - 4), ""));
        Map<String, Object> expected = operator.contents();
        assertThat(expected).hasSize(7);
        assertThat(slot.contentsOf(job.checkpoint(operator.backend).handles())).isEqualTo(expected);
        assertThat(slot.contentsOf(job.take(Coordinator.CANONICAL, operator.backend).handles())).isEqualTo(expected);
    }

    @Test
    void theLongestMapKeyWorks() throws Exception {
        String longest = "m".repeat(MAP_KEY_BYTES_MAX - 4);
        operator.map.put(longest, "long");
        operator.map.put("short", "short");
        operator = slot.restore(SILTSTONE, job.checkpoint(operator.backend).handles());
        operator.select("key");
        assertThat(operator.map.get(longest)).isEqualTo("long");
        assertThat(operator.map.values()).containsExactlyInAnyOrder("long", "short");
    }

    @Test
    void aKeyThatIsTooLongFailsTheCallThatUsesIt() throws Exception {
        operator.addToEach("text");
        Map<String, Object> expected = operator.contents();
        String tooLong = "k".repeat(KEY_BYTES_MAX - 3);
        List<RunnableWithException> writes = List.of(
                () -> operator.value.update("text"),
                () -> operator.list.add("text"),
                () -> operator.map.put("text", "text"),
                () -> operator.reducing.add(1L));
        for (RunnableWithException write : writes) {
            assertTooLong(KEY_BYTES_MAX, () -> {
                operator.select(tooLong);
                write.run();
            });
        }
        operator.select("key");
        assertTooLong(MAP_KEY_BYTES_MAX, () -> operator.map.put("m".repeat(MAP_KEY_BYTES_MAX), "text"));
        assertTooLong(MAP_KEY_BYTES_MAX, () -> operator.map.putAll(Map.of("m".repeat(MAP_KEY_BYTES_MAX), "text")));
        assertTooLong(TIMER_KEY_BYTES_MAX, () -> operator.timers.add(new TimerHeapInternalTimer<>(1, tooLong, "")));
        operator.value.setCurrentNamespace(tooLong);
        assertTooLong(KEY_BYTES_MAX, () -> operator.value.update("text"));

        assertThat(operator.timers.isEmpty()).isTrue();
        assertThat(operator.contents()).isEqualTo(expected);
        assertThat(slot.contentsOf(job.checkpoint(operator.backend).handles())).isEqualTo(expected);
    }

    @Test
    void aSerializerThatFailsHalfwayChangesNothing() throws Exception {
        // It writes the first field, then throws if the second is null.
        @SuppressWarnings("unchecked")
        var pairs = new TupleSerializer<>((Class<Tuple2<String, Long>>) (Class<?>) Tuple2.class,
                new TypeSerializer<?>[] {StringSerializer.INSTANCE, LongSerializer.INSTANCE});
        Tuple2<String, Long> good = Tuple2.of("good", 1L);
        Tuple2<String, Long> bad = Tuple2.of("bad".repeat(1_000), null);
        var value = state(new ValueStateDescriptor<>("pair", pairs));
        var list = state(new ListStateDescriptor<>("pair list", pairs));
        var map = state(new MapStateDescriptor<>("pair map", pairs, pairs));
        value.update(good);
        list.add(good);
        map.put(good, good);
        List<RunnableWithException> writes = List.of(
                () -> value.update(bad),
                () -> list.add(bad),
                () -> list.addAll(List.of(good, bad)),
                () -> list.update(List.of(good, good, bad)),
                () -> map.put(good, bad),
                () -> map.put(bad, good),
                () -> map.putAll(Map.of(good, bad)));
        for (RunnableWithException write : writes) {
            assertThatThrownBy(write::run).hasStackTraceContaining("NullFieldException");
            operator.value.update("a write in between");
            assertThat(value.value()).isEqualTo(good);
            assertThat(list.get()).containsExactly(good);
            assertThat(map.keys()).containsExactly(good);
            assertThat(map.get(good)).isEqualTo(good);
        }
    }

    private <S extends State> S state(StateDescriptor<S, ?> descriptor) throws Exception {
        return operator.backend.getPartitionedState(
                VoidNamespace.INSTANCE, VoidNamespaceSerializer.INSTANCE, descriptor);
    }

    private static void assertTooLong(int limit, RunnableWithException call) {
        assertThatThrownBy(call::run).hasMessageContaining("the limit is " + limit);
    }

    /** Compares without AssertJ's messages, which would print the megabytes. */
    private void assertHolds(String huge, List<String> pieces) throws Exception {
        assertThat(huge.equals(operator.value.value())).as("value").isTrue();
        List<String> list = new ArrayList<>();
        operator.list.get().forEach(list::add);
        assertThat(list.remove(0).equals(huge) && list.equals(pieces)).as("list").isTrue();
        Set<String> values = new HashSet<>();
        operator.map.values().forEach(values::add);
        assertThat(values.remove(huge) && values.equals(new HashSet<>(pieces))).as("map").isTrue();
        assertThat(huge.equals(operator.map.get("huge"))).as("map value").isTrue();
    }

    private static String text(Random random, int length) {
        byte[] bytes = new byte[length / 4 * 3];
        random.nextBytes(bytes);
        return Base64.getEncoder().encodeToString(bytes);
    }
}
