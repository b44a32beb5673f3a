package io.siltstone.flink;

import static io.siltstone.flink.Slot.ROCKSDB;
import static io.siltstone.flink.Slot.SILTSTONE;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeutils.base.StringSerializer;
import org.apache.flink.runtime.checkpoint.CheckpointType;
import org.apache.flink.runtime.checkpoint.SnapshotType;
import org.apache.flink.runtime.checkpoint.StateAssignmentOperation;
import org.apache.flink.runtime.state.CheckpointableKeyedStateBackend;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.runtime.state.KeyGroupRangeAssignment;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;

/** After scaling out, subtasks hold files with each other's keys. Those must not come back on scaling in. */
class RescaleTest {
    private static final SnapshotType CHECKPOINT = CheckpointType.CHECKPOINT;
    private static final SnapshotType FULL = CheckpointType.FULL_CHECKPOINT;

    @AutoClose
    private final Slot slot = new Slot();

    private final Coordinator job = new Coordinator(slot);

    static Stream<Arguments> cases() {
        return Stream.of(
                Arguments.of(128, List.of(CHECKPOINT)),
                Arguments.of(1_000, List.of(CHECKPOINT, CHECKPOINT)),
                Arguments.of(128, List.of(FULL, CHECKPOINT)),
                Arguments.of(1_000, List.of(CHECKPOINT, FULL)),
                Arguments.of(128, List.of(Coordinator.NATIVE, CHECKPOINT)),
                Arguments.of(1_000, List.of(Coordinator.NATIVE)),
                Arguments.of(128, List.of(Coordinator.CANONICAL)),
                Arguments.of(1_000, List.of(Coordinator.CANONICAL)));
    }

    /** At each parallelism the job takes the given snapshots, and goes on from the last. */
    @ParameterizedTest(name = "{0} key groups, {1}")
    @MethodSource("cases")
    void stateFollowsItsKeys(int keyGroups, List<SnapshotType> types) throws Exception {
        Operator reference = subtask(ROCKSDB, keyGroups, KeyGroupRange.of(0, keyGroups - 1), List.of());
        List<KeyedStateHandle> handles = List.of();
        long seed = 0;
        for (int parallelism : new int[] {1, 3, 1, 2, 3, 2, 5, 1}) {
            reference.run(++seed, 1_500);
            Map<String, Object> found = new TreeMap<>();
            var backends = new CheckpointableKeyedStateBackend<?>[parallelism];
            for (int i = 0; i < parallelism; i++) {
                var range = KeyGroupRangeAssignment.computeKeyGroupRangeForOperatorIndex(keyGroups, parallelism, i);
                Operator subtask = subtask(SILTSTONE, keyGroups, range, handles);
                subtask.run(seed, 1_500);
                // One subtask rewrites the shared files while the others keep them.
                if (i == 1) {
                    subtask.compact();
                }
                found.putAll(subtask.contents());
                backends[i] = subtask.backend;
            }
            assertThat(found).as("parallelism %d", parallelism).isEqualTo(reference.contents());
            for (SnapshotType type : types) {
                handles = job.take(type, backends).handles();
            }
            for (var backend : backends) {
                Slot.dispose(backend);
            }
        }
        job.assertNoFileLeaked();
    }

    @Test
    void subtasksThatRegisteredDifferentStatesMergeByName() throws Exception {
        var left = slot.open(SILTSTONE, 2, KeyGroupRange.of(0, 0), List.of());
        var right = slot.open(SILTSTONE, 2, KeyGroupRange.of(1, 1), List.of());
        for (String name : List.of("a", "b")) {
            state(left, 0, name).update("left " + name);
        }
        for (String name : List.of("c", "b", "a")) {
            state(right, 1, name).update("right " + name);
        }
        var merged = slot.open(SILTSTONE, 2, KeyGroupRange.of(0, 1), job.checkpoint(left, right).handles());
        var again = slot.open(SILTSTONE, 2, KeyGroupRange.of(0, 1), job.checkpoint(merged).handles());
        for (var backend : List.of(merged, again)) {
            for (String name : List.of("a", "b", "c")) {
                assertThat(state(backend, 0, name).value()).isEqualTo(name.equals("c") ? null : "left " + name);
                assertThat(state(backend, 1, name).value()).isEqualTo("right " + name);
            }
        }
    }

    private static ValueState<String> state(CheckpointableKeyedStateBackend<String> backend, int keyGroup, String name)
            throws Exception {
        backend.setCurrentKey(IntStream.range(0, Operator.KEYS).mapToObj(Operator::key)
                .filter(key -> KeyGroupRangeAssignment.assignToKeyGroup(key, 2) == keyGroup)
                .findFirst().orElseThrow());
        return backend.getPartitionedState(VoidNamespace.INSTANCE, VoidNamespaceSerializer.INSTANCE,
                new ValueStateDescriptor<>(name, StringSerializer.INSTANCE));
    }

    private Operator subtask(String type, int keyGroups, KeyGroupRange range, List<KeyedStateHandle> handles)
            throws Exception {
        List<KeyedStateHandle> assigned = new ArrayList<>();
        StateAssignmentOperation.extractIntersectingState(handles, range, assigned);
        return new Operator(slot.open(type, keyGroups, range, assigned), StateTtlConfig.DISABLED);
    }
}
