package io.siltstone.flink;

import static io.siltstone.flink.Slot.ROCKSDB;
import static io.siltstone.flink.Slot.SILTSTONE;
import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.flink.api.common.serialization.SerializerConfigImpl;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.common.typeutils.base.LongSerializer;
import org.apache.flink.api.common.typeutils.base.StringSerializer;
import org.apache.flink.api.java.typeutils.runtime.kryo.KryoSerializer;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.apache.flink.streaming.api.operators.TimerHeapInternalTimer;
import org.apache.flink.streaming.api.operators.TimerSerializer;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;

/** Canonical savepoints, which carry a job from another backend to Siltstone and back. */
class SavepointTest {
    private static final Duration TTL = Duration.ofMillis(100);

    @AutoClose
    private final Slot slot = new Slot();

    private final Coordinator job = new Coordinator(slot);

    /** Above 128 key groups the group takes two bytes of each key. */
    @ParameterizedTest(name = "{0}, {1} key groups, TTL: {2}, compressed: {3}")
    @CsvSource({
        "rocksdb, 128, false, false",
        "rocksdb, 129, true, true",
        "rocksdb, 4096, false, true",
        "hashmap, 128, true, false",
        "hashmap, 4096, false, true"
    })
    void aJobMovesToSiltstoneAndBack(String peer, int keyGroups, boolean expires, boolean compressed) throws Exception {
        slot.environment.getExecutionConfig().setUseSnapshotCompression(compressed);
        StateTtlConfig ttl = expires ? StateTtlConfig.newBuilder(TTL).build() : StateTtlConfig.DISABLED;
        KeyGroupRange range = KeyGroupRange.of(0, keyGroups - 1);
        var reference = new Operator(slot.open(ROCKSDB, keyGroups, range, List.of()), ttl);
        List<KeyedStateHandle> handles = List.of();
        for (String type : List.of(peer, SILTSTONE, SILTSTONE, peer)) {
            var moved = new Operator(slot.open(type, keyGroups, range, handles), ttl);
            assertThat(moved.contents()).as("restored by %s", type).isEqualTo(reference.contents());
            // Some of what the last backend wrote now expires, if its timestamps came across.
            for (int round = 0; round < 2; round++) {
                slot.nowMs += 40;
                assertThat(moved.run(slot.nowMs, 1_000)).isEqualTo(reference.run(slot.nowMs, 1_000));
            }
            handles = job.take(Coordinator.CANONICAL, moved.backend).handles();
        }
    }

    static Stream<Arguments> keysAndNamespaces() {
        return Stream.of(
                Arguments.of(7L, LongSerializer.INSTANCE, VoidNamespace.INSTANCE, VoidNamespaceSerializer.INSTANCE),
                Arguments.of("k", StringSerializer.INSTANCE, VoidNamespace.INSTANCE, VoidNamespaceSerializer.INSTANCE),
                Arguments.of("key", StringSerializer.INSTANCE, new TimeWindow(1, 2), new TimeWindow.Serializer()),
                Arguments.of(7L, LongSerializer.INSTANCE, "namespace", StringSerializer.INSTANCE));
    }

    /** A savepoint frames a key and a namespace by whether their lengths are fixed. */
    @ParameterizedTest(name = "{0} in {2}")
    @MethodSource("keysAndNamespaces")
    <K, N> void otherShapesOfKeyCrossBothWays(K key, TypeSerializer<K> keys, N namespace, TypeSerializer<N> namespaces)
            throws Exception {
        var kryo = new KryoSerializer<>(Object.class, new SerializerConfigImpl());
        var timer = new TimerHeapInternalTimer<>(-1, key, namespace);
        List<Object> elements = List.of(",", 44, new ArrayList<>(List.of(1L)));
        List<KeyedStateHandle> handles = List.of();
        for (String type : List.of(ROCKSDB, SILTSTONE, ROCKSDB)) {
            var backend = slot.open(type, keys, 1, KeyGroupRange.of(0, 0), handles);
            backend.setCurrentKey(key);
            var list = backend.getPartitionedState(namespace, namespaces, new ListStateDescriptor<>("list", kryo));
            var map = backend.getPartitionedState(namespace, namespaces, new MapStateDescriptor<>("map", keys, kryo));
            var timers = backend.create("timers", new TimerSerializer<>(keys, namespaces));
            if (handles.isEmpty()) {
                list.addAll(elements);
                map.put(key, "value");
                timers.add(timer);
            }
            assertThat(list.get()).as(type).containsExactlyElementsOf(elements);
            assertThat(map.get(key)).as(type).isEqualTo("value");
            assertThat(timers.peek()).as(type).isEqualTo(timer);
            handles = job.take(Coordinator.CANONICAL, backend).handles();
        }
    }

    @Test
    void aSavepointHoldsTheStateOfItsSynchronousPhase() throws Exception {
        var twins = new Twins(slot);
        Map<String, Object> expected = twins.run(2_000);
        var savepoint = job.begin(Coordinator.CANONICAL, twins.subject.backend);
        twins.run(2_000);
        twins.subject.backend.getOrCreateKeyedState(
                StringSerializer.INSTANCE, new ValueStateDescriptor<>("later", StringSerializer.INSTANCE));
        twins.subject.compact();
        assertThat(slot.restore(ROCKSDB, savepoint.upload().complete().handles()).contents()).isEqualTo(expected);
    }

    @Test
    void cleanupOnFullSnapshotLeavesExpiredEntriesOut() throws Exception {
        var ttl = StateTtlConfig.newBuilder(TTL).cleanupFullSnapshot().disableCleanupInBackground().build();
        var twins = new Twins(slot, ttl, 0);
        twins.run(1_000);
        slot.nowMs = 50;
        twins.run(1_000);
        slot.nowMs = 100;
        var ours = job.take(Coordinator.CANONICAL, twins.subject.backend).handles();
        var theirs = job.take(Coordinator.CANONICAL, twins.reference.backend).handles();

        // With the clock turned back, whatever a savepoint holds is visible.
        slot.nowMs = 50;
        Map<String, Object> filtered = new Operator(slot.open(ROCKSDB, theirs), ttl).contents();
        assertThat(new Operator(slot.open(ROCKSDB, ours), ttl).contents())
                .isEqualTo(filtered)
                .hasSizeLessThan(twins.subject.contents().size());
    }
}
