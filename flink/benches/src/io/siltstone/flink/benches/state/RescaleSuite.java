package io.siltstone.flink.benches.state;

import io.siltstone.flink.benches.Option;
import io.siltstone.flink.benches.ProcessCpu;
import io.siltstone.flink.benches.Run;
import io.siltstone.flink.benches.Suite;
import java.math.BigInteger;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeutils.base.BigIntSerializer;
import org.apache.flink.api.common.typeutils.base.array.BytePrimitiveArraySerializer;
import org.apache.flink.runtime.checkpoint.StateAssignmentOperation;
import org.apache.flink.runtime.state.CheckpointableKeyedStateBackend;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.runtime.state.KeyGroupRangeAssignment;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.apache.flink.runtime.state.ttl.TtlTimeProvider;

/** Times how long the first subtask takes to restore from a checkpoint of another parallelism. */
public final class RescaleSuite implements Suite {
    private static final Option ITERATIONS = new Option("iterations", "3", "measured restores, after one to warm up");
    private static final String OUT = "1-to-2";
    private static final String IN = "2-to-1";
    /** With its length, a key takes 96 bytes. It is a number because an array's hash code ignores its contents. */
    private static final int KEY_BYTES = 92;
    private static final int VALUE_BYTES = 128;
    private static final int CHECKED_KEYS = 10_000;

    private record Subtask(CheckpointableKeyedStateBackend<BigInteger> backend, ValueState<byte[]> state) {
        static Subtask open(Slot slot, KeyGroupRange range, List<KeyedStateHandle> restored) throws Exception {
            var backend = slot.open(BigIntSerializer.INSTANCE, range, TtlTimeProvider.DEFAULT, restored);
            var descriptor = new ValueStateDescriptor<>("value", BytePrimitiveArraySerializer.INSTANCE);
            return new Subtask(backend, Slot.state(backend, descriptor));
        }

        /** Makes the numbered key current, if it belongs here. */
        boolean select(long number) {
            var key = new BigInteger(bytes(number, KEY_BYTES));
            int group = KeyGroupRangeAssignment.assignToKeyGroup(key, Slot.KEY_GROUPS);
            if (!backend.getKeyGroupRange().contains(group)) return false;
            backend.setCurrentKey(key);
            return true;
        }
    }

    @Override
    public String name() {
        return "rescale";
    }

    @Override
    public String unit() {
        return "ms";
    }

    @Override
    public boolean higherIsBetter() {
        return false;
    }

    @Override
    public String backends() {
        return "hashmap,forst,rocksdb,siltstone";
    }

    @Override
    public Option sizes() {
        return new Option("keys", "1250000", "numbers of keys");
    }

    @Override
    public List<Option> settings() {
        return List.of(ITERATIONS);
    }

    @Override
    public List<List<String>> batches() {
        return List.of(List.of(OUT, IN));
    }

    @Override
    public int heapBytesPerUnit(List<String> rows) {
        return 800;
    }

    @Override
    public void measure(Run run, List<String> rows) throws Exception {
        var slot = new Slot(run.configuration(Map.of()));
        for (String row : rows) {
            KeyGroupRange range = Slot.range(0, row.equals(OUT) ? 2 : 1);
            List<KeyedStateHandle> assigned = new ArrayList<>();
            StateAssignmentOperation.extractIntersectingState(
                    checkpoint(slot, row.equals(OUT) ? 1 : 2, run.size()), range, assigned);
            restoreMs(slot, range, assigned, run.size());
            double[] times = new double[run.number(ITERATIONS)];
            for (int i = 0; i < times.length; i++) times[i] = restoreMs(slot, range, assigned, run.size());
            var summary = Arrays.stream(times).summaryStatistics();
            run.record(row, summary.getAverage(), "", "%,.0f to %,.0f".formatted(summary.getMin(), summary.getMax()));
        }
    }

    private static List<KeyedStateHandle> checkpoint(Slot slot, int parallelism, int keys) throws Exception {
        List<KeyedStateHandle> handles = new ArrayList<>();
        for (int index = 0; index < parallelism; index++) {
            Subtask subtask = Subtask.open(slot, Slot.range(index, parallelism), List.of());
            for (long number = 0; number < keys; number++) {
                if (subtask.select(number)) subtask.state().update(value(number));
            }
            ProcessCpu.awaitIdle();
            handles.add(slot.checkpoint(subtask.backend()));
            Slot.release(subtask.backend());
        }
        return handles;
    }

    private static double restoreMs(Slot slot, KeyGroupRange range, List<KeyedStateHandle> handles, int keys)
            throws Exception {
        System.gc();
        ProcessCpu.awaitIdle();
        long startedNs = System.nanoTime();
        Subtask subtask = Subtask.open(slot, range, handles);
        long elapsedNs = System.nanoTime() - startedNs;
        for (long number = 0; number < keys; number += 1 + keys / CHECKED_KEYS) {
            if (subtask.select(number) && !Arrays.equals(subtask.state().value(), value(number))) {
                throw new IllegalStateException("key " + number + " was not restored");
            }
        }
        Slot.release(subtask.backend());
        return elapsedNs / 1e6;
    }

    private static byte[] value(long number) {
        return bytes(~number, VALUE_BYTES);
    }

    private static byte[] bytes(long seed, int count) {
        byte[] bytes = new byte[count];
        new SplittableRandom(seed).nextBytes(bytes);
        return bytes;
    }
}
