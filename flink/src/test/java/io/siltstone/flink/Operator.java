package io.siltstone.flink;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.state.AggregatingStateDescriptor;
import org.apache.flink.api.common.state.AppendingState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.ReducingStateDescriptor;
import org.apache.flink.api.common.state.State;
import org.apache.flink.api.common.state.StateDescriptor;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeutils.base.LongSerializer;
import org.apache.flink.api.common.typeutils.base.StringSerializer;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.runtime.state.AbstractKeyedStateBackend;
import org.apache.flink.runtime.state.CheckpointableKeyedStateBackend;
import org.apache.flink.runtime.state.KeyGroupRangeAssignment;
import org.apache.flink.runtime.state.KeyGroupedInternalPriorityQueue;
import org.apache.flink.runtime.state.TestableKeyedStateBackend;
import org.apache.flink.runtime.state.internal.InternalAggregatingState;
import org.apache.flink.runtime.state.internal.InternalKvState;
import org.apache.flink.runtime.state.internal.InternalListState;
import org.apache.flink.runtime.state.internal.InternalMapState;
import org.apache.flink.runtime.state.internal.InternalMergingState;
import org.apache.flink.runtime.state.internal.InternalReducingState;
import org.apache.flink.runtime.state.internal.InternalValueState;
import org.apache.flink.streaming.api.operators.TimerHeapInternalTimer;
import org.apache.flink.streaming.api.operators.TimerSerializer;

/**
 * State of every kind on one backend, under keys and namespaces of variable length. A seed fixes a series of
 * operations, so the same calls on an operator backed by RocksDB say what is right.
 */
final class Operator {
    static final int KEYS = 100;

    private static final List<String> NAMESPACES = List.of("", "n", "n".repeat(300));
    private static final StringSerializer STRINGS = StringSerializer.INSTANCE;

    final CheckpointableKeyedStateBackend<String> backend;
    final InternalValueState<String, String, String> value;
    final InternalListState<String, String, String> list;
    final InternalListState<String, String, Long> fixedList;
    final InternalMapState<String, String, String, String> map;
    final InternalReducingState<String, String, Long> reducing;
    final InternalAggregatingState<String, String, String, Long, Long> aggregating;
    final KeyGroupedInternalPriorityQueue<TimerHeapInternalTimer<String, String>> timers;

    private final Map<String, InternalKvState<String, String, ?>> states = new TreeMap<>();
    private final StateTtlConfig ttl;

    Operator(CheckpointableKeyedStateBackend<String> backend, StateTtlConfig ttl) throws Exception {
        this.backend = backend;
        this.ttl = ttl;
        value = register(new ValueStateDescriptor<>("value", STRINGS));
        list = register(new ListStateDescriptor<>("list", STRINGS));
        fixedList = register(new ListStateDescriptor<>("fixed list", LongSerializer.INSTANCE));
        map = register(new MapStateDescriptor<>("map", STRINGS, STRINGS));
        reducing = register(new ReducingStateDescriptor<>("reducing", Long::sum, LongSerializer.INSTANCE));
        aggregating = register(new AggregatingStateDescriptor<>("aggregating", new Letters(), LongSerializer.INSTANCE));
        timers = backend.create("timers", new TimerSerializer<>(STRINGS, STRINGS));
    }

    static String key(int index) {
        return index + "k".repeat(index % 10 == 0 ? 300 : index % 4);
    }

    /** Moves to a key and its first namespace. */
    void select(String key) {
        select(key, NAMESPACES.get(0));
    }

    /** Adds one entry to each of the six states, under the current key. */
    void addToEach(String text) throws Exception {
        value.update(text);
        list.add(text);
        fixedList.add((long) text.length());
        map.put(text, text);
        reducing.add(1L);
        aggregating.add(text);
    }

    /** Runs operations, skipping those on other subtasks' keys, and returns what their reads saw. */
    List<Object> run(long seed, int operations) throws Exception {
        List<Object> seen = new ArrayList<>();
        SplittableRandom seeds = new SplittableRandom(seed);
        int keyGroups = ((AbstractKeyedStateBackend<?>) backend).getNumberOfKeyGroups();
        for (int i = 0; i < operations; i++) {
            SplittableRandom random = seeds.split();
            int key = random.nextInt(KEYS);
            int namespace = random.nextInt(NAMESPACES.size());
            int keyGroup = KeyGroupRangeAssignment.assignToKeyGroup(key(key), keyGroups);
            if (random.nextInt(200) == 0) {
                fireTimers(random.nextLong(-4_000, 0), seen);
            } else if (backend.getKeyGroupRange().contains(keyGroup)) {
                select(key(key), NAMESPACES.get(namespace));
                // No two keys share a timestamp, because backends may fire a tie in any order.
                long timestamp = random.nextLong(-4, 4) * 1_000 + (long) key * NAMESPACES.size() + namespace;
                step(random, new TimerHeapInternalTimer<>(timestamp, key(key), NAMESPACES.get(namespace)), seen);
            }
        }
        return seen;
    }

    /** Everything readable. The contents of several subtasks add up to those of one that owns all their keys. */
    Map<String, Object> contents() throws Exception {
        Map<String, Object> contents = new TreeMap<>();
        for (String name : states.keySet()) {
            List<Tuple2<String, String>> rows;
            try (Stream<Tuple2<String, String>> stream = backend.getKeysAndNamespaces(name)) {
                rows = stream.toList();
            }
            for (Tuple2<String, String> row : rows) {
                select(row.f0, row.f1);
                Object found = read(states.get(name));
                // An expired row is listed until it is reclaimed. Any other empty row is a fault.
                if (found != null || !ttl.isEnabled()) {
                    contents.put(name + row, found);
                }
            }
        }
        pendingTimers().forEach(timer -> contents.merge(timer.toString(), "once", (first, second) -> "twice"));
        return contents;
    }

    /** The number of stored values, lists and map entries, expired or not. */
    int rows() {
        return ((TestableKeyedStateBackend<?>) backend).numKeyValueStateEntries();
    }

    void compact() {
        ((SiltstoneKeyedStateBackend<?>) backend).compact();
    }

    private void select(String key, String namespace) {
        backend.setCurrentKey(key);
        states.values().forEach(state -> state.setCurrentNamespace(namespace));
    }

    private void step(SplittableRandom random, TimerHeapInternalTimer<String, String> timer, List<Object> seen)
            throws Exception {
        // A comma is also the separator of list elements in a savepoint.
        String text = ",".repeat(random.nextInt(3)) + "é".repeat(random.nextInt(40)) + random.nextInt(100);
        String mapKey = "m".repeat(random.nextInt(8));
        var state = List.copyOf(states.values()).get(random.nextInt(states.size()));
        switch (random.nextInt(22)) {
            case 0, 1 -> value.update(text);
            case 2, 3 -> list.add(text);
            case 4 -> list.addAll(List.of(text, "", mapKey));
            case 5 -> list.update(Collections.nCopies(random.nextInt(3), text));
            case 6 -> fixedList.add(random.nextBoolean() ? 0x2c2c_2c2c_2c2c_2c2cL : random.nextLong());
            case 7, 8 -> map.put(mapKey, text);
            case 9 -> map.put(mapKey, null);
            case 10 -> map.putAll(Map.of(mapKey, text, text, mapKey));
            case 11 -> map.remove(mapKey);
            case 12 -> seen.add(Arrays.asList(map.get(mapKey), map.contains(mapKey)));
            case 13 -> reducing.add(random.nextLong());
            case 14 -> aggregating.add(text);
            case 15, 16 -> timers.add(timer);
            case 17 -> timers.remove(timer);
            case 18 -> state.clear();
            case 19 -> merge(state, timer.getNamespace());
            default -> seen.add(read(state));
        }
    }

    private void merge(InternalKvState<String, String, ?> state, String target) throws Exception {
        if (state instanceof InternalMergingState<String, String, ?, ?, ?> merging) {
            // Reading drops what has expired. Flink's TTL functions return null for two expired values.
            for (String namespace : ttl.isEnabled() ? NAMESPACES : List.<String>of()) {
                merging.setCurrentNamespace(namespace);
                read(merging);
            }
            merging.mergeNamespaces(target, NAMESPACES.stream().filter(source -> !source.equals(target)).toList());
        }
    }

    private List<TimerHeapInternalTimer<String, String>> pendingTimers() {
        List<TimerHeapInternalTimer<String, String>> pending = new ArrayList<>();
        if (backend instanceof SiltstoneKeyedStateBackend) {
            timers.iterator().forEachRemaining(pending::add);
        } else {
            // RocksDB's iterator skips timers that were added behind the last one removed.
            while (!timers.isEmpty()) {
                pending.add(timers.poll());
            }
            timers.addAll(pending);
        }
        return pending;
    }

    private void fireTimers(long watermark, List<Object> seen) {
        while (!timers.isEmpty() && timers.peek().getTimestamp() <= watermark) {
            seen.add(timers.poll());
        }
        seen.add(timers.size());
    }

    /** A copy of the current row, or null if it is empty. */
    private static Object read(State state) throws Exception {
        if (state instanceof ValueState<?> single) {
            return single.value();
        }
        Object found = state instanceof MapState<?, ?> pairs ? pairs.entries() : ((AppendingState<?, ?>) state).get();
        if (!(found instanceof Iterable<?> elements)) {
            return found;
        }
        List<String> copy = new ArrayList<>();
        for (Object element : elements) {
            copy.add(element instanceof Map.Entry<?, ?> e ? e.getKey() + "=" + e.getValue() : element.toString());
        }
        if (state instanceof MapState) {
            Collections.sort(copy);
        }
        return copy.isEmpty() ? null : copy;
    }

    @SuppressWarnings("unchecked")
    private <S extends InternalKvState<String, String, ?>> S register(StateDescriptor<?, ?> descriptor)
            throws Exception {
        if (ttl.isEnabled()) {
            descriptor.enableTimeToLive(ttl);
        }
        S state = (S) backend.getOrCreateKeyedState(STRINGS, descriptor);
        states.put(descriptor.getName(), state);
        return state;
    }

    /** Counts the letters of its inputs. */
    static final class Letters implements AggregateFunction<String, Long, Long> {
        private static final long serialVersionUID = 1;

        @Override
        public Long createAccumulator() {
            return 0L;
        }

        @Override
        public Long add(String text, Long count) {
            return count + text.length();
        }

        @Override
        public Long getResult(Long count) {
            return count;
        }

        @Override
        public Long merge(Long left, Long right) {
            return left + right;
        }
    }
}
