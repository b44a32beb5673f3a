package io.siltstone.flink;

import io.siltstone.flink.GoldenHistory.Change;
import io.siltstone.flink.GoldenHistory.Kind;
import io.siltstone.flink.GoldenHistory.Row;
import io.siltstone.flink.GoldenHistory.Table;
import io.siltstone.flink.GoldenHistory.Timer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.flink.api.common.state.AggregatingStateDescriptor;
import org.apache.flink.api.common.state.AppendingState;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.ReducingStateDescriptor;
import org.apache.flink.api.common.state.State;
import org.apache.flink.api.common.state.StateDescriptor;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.common.typeutils.base.LongSerializer;
import org.apache.flink.api.common.typeutils.base.StringSerializer;
import org.apache.flink.runtime.state.CheckpointableKeyedStateBackend;
import org.apache.flink.runtime.state.KeyGroupedInternalPriorityQueue;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.apache.flink.runtime.state.internal.InternalKvState;
import org.apache.flink.streaming.api.operators.TimerHeapInternalTimer;
import org.apache.flink.streaming.api.operators.TimerSerializer;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;

/** The states and timers of {@link GoldenHistory} on one backend. */
@SuppressWarnings("unchecked")
final class GoldenOperator {
    private static final StringSerializer STRINGS = StringSerializer.INSTANCE;

    private final CheckpointableKeyedStateBackend<String> backend;
    private final Map<Table, InternalKvState<String, Object, ?>> states = new HashMap<>();
    private final Map<Table, KeyGroupedInternalPriorityQueue<TimerHeapInternalTimer<String, Object>>> queues =
            new HashMap<>();

    GoldenOperator(CheckpointableKeyedStateBackend<String> backend) throws Exception {
        this.backend = backend;
        for (Table table : GoldenHistory.TABLES) {
            TypeSerializer<?> chosen =
                    table.windowed() ? new TimeWindow.Serializer() : VoidNamespaceSerializer.INSTANCE;
            var namespaces = (TypeSerializer<Object>) chosen;
            if (table.kind() == Kind.TIMERS) {
                queues.put(table, backend.create(table.name(), new TimerSerializer<>(STRINGS, namespaces)));
            } else {
                State state = backend.getOrCreateKeyedState(namespaces, descriptor(table));
                states.put(table, (InternalKvState<String, Object, ?>) state);
            }
        }
    }

    ValueState<String> ballast() throws Exception {
        backend.setCurrentKey(GoldenHistory.BALLAST_KEY);
        return backend.getPartitionedState("", STRINGS, new ValueStateDescriptor<>("ballast", STRINGS));
    }

    void play(int round) throws Exception {
        for (Table table : GoldenHistory.TABLES) {
            for (Row row : table.rows()) {
                Change change = row.change(round);
                switch (change) {
                    case CLEAR, REPLACE -> clear(row);
                    case PRUNE -> prune(row);
                    default -> {}
                }
                if (change == Change.ADD || change == Change.REPLACE) {
                    add(row, round);
                }
            }
        }
    }

    /** Removes the timers that are due, and returns them in the order in which they fire. */
    List<Timer> fire(Table table, long untilMs) {
        var queue = queues.get(table);
        List<Timer> fired = new ArrayList<>();
        while (!queue.isEmpty() && queue.peek().getTimestamp() <= untilMs) {
            var timer = queue.poll();
            fired.add(new Timer(timer.getTimestamp(), timer.getKey(), timer.getNamespace()));
        }
        return fired;
    }

    /** A copy of the row, or null if it is empty. */
    Object read(Row row) throws Exception {
        State state = select(row);
        if (state instanceof ValueState<?> single) {
            return single.value();
        }
        if (state instanceof MapState<?, ?> map) {
            Map<Object, Object> entries = new TreeMap<>();
            map.entries().forEach(entry -> entries.put(entry.getKey(), entry.getValue()));
            return entries.isEmpty() ? null : entries;
        }
        Object found = ((AppendingState<?, ?>) state).get();
        if (found instanceof Iterable<?> list) {
            List<Object> elements = new ArrayList<>();
            list.forEach(elements::add);
            return elements.isEmpty() ? null : elements;
        }
        return found;
    }

    private void add(Row row, int round) throws Exception {
        switch (row.table().kind()) {
            case VALUE -> ((ValueState<String>) select(row)).update(row.text(round));
            case LIST -> ((ListState<String>) select(row)).addAll(row.elements(round));
            case MAP -> ((MapState<String, String>) select(row)).putAll(row.entries(round));
            case REDUCING, AGGREGATING -> ((AppendingState<String, ?>) select(row)).add(row.text(round));
            case TIMERS -> queues.get(row.table()).add(timer(row, round));
        }
    }

    private void clear(Row row) {
        if (row.table().kind() != Kind.TIMERS) {
            select(row).clear();
            return;
        }
        for (int round = 0; round < GoldenHistory.ROUNDS; round++) {
            queues.get(row.table()).remove(timer(row, round));
        }
    }

    private void prune(Row row) throws Exception {
        switch (row.table().kind()) {
            case MAP -> ((MapState<String, String>) select(row)).remove(row.prunedMapKey());
            case TIMERS -> queues.get(row.table()).remove(timer(row, 0));
            default -> {}
        }
    }

    private State select(Row row) {
        var state = states.get(row.table());
        backend.setCurrentKey(row.key());
        state.setCurrentNamespace(row.namespace());
        return state;
    }

    private static TimerHeapInternalTimer<String, Object> timer(Row row, int round) {
        return new TimerHeapInternalTimer<>(row.timerMs(round), row.key(), row.namespace());
    }

    private static StateDescriptor<?, ?> descriptor(Table table) {
        String name = table.name();
        StateDescriptor<?, ?> descriptor = switch (table.kind()) {
            case VALUE -> new ValueStateDescriptor<>(name, STRINGS);
            case LIST -> new ListStateDescriptor<>(name, STRINGS);
            case MAP -> new MapStateDescriptor<>(name, STRINGS, STRINGS);
            case REDUCING -> new ReducingStateDescriptor<>(name, String::concat, STRINGS);
            case AGGREGATING -> new AggregatingStateDescriptor<>(name, new Operator.Letters(), LongSerializer.INSTANCE);
            case TIMERS -> throw new IllegalArgumentException(name + " is no state");
        };
        if (table.expires()) {
            descriptor.enableTimeToLive(StateTtlConfig.newBuilder(GoldenHistory.TTL).build());
        }
        return descriptor;
    }
}
