package io.siltstone.flink.benches.state;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.State;
import org.apache.flink.api.common.state.StateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeutils.base.DoubleSerializer;
import org.apache.flink.api.common.typeutils.base.LongSerializer;

/** A kind of state, and what each key holds in it. The contents follow from the key, so reads can be checked. */
interface Kind<S extends State> {
    int MAP_ENTRIES = 10;

    Kind<ValueState<Long>> VALUE = new Kind<>() {
        @Override
        public ValueStateDescriptor<Long> descriptor() {
            return new ValueStateDescriptor<>("value", LongSerializer.INSTANCE);
        }

        @Override
        public void write(ValueState<Long> state, long key) throws Exception {
            state.update(number(key));
        }

        @Override
        public boolean holds(ValueState<Long> state, long key) throws Exception {
            return Long.valueOf(number(key)).equals(state.value());
        }
    };

    Kind<ListState<Long>> LIST = new Kind<>() {
        @Override
        public ListStateDescriptor<Long> descriptor() {
            return new ListStateDescriptor<>("list", LongSerializer.INSTANCE);
        }

        @Override
        public void write(ListState<Long> state, long key) throws Exception {
            state.update(List.of(number(key)));
        }

        @Override
        public boolean holds(ListState<Long> state, long key) throws Exception {
            Iterable<Long> list = state.get();
            if (list == null) return false;
            var elements = list.iterator();
            return elements.hasNext() && elements.next() == number(key) && !elements.hasNext();
        }
    };

    Kind<MapState<Long, Double>> MAP = new Kind<>() {
        @Override
        public MapStateDescriptor<Long, Double> descriptor() {
            return new MapStateDescriptor<>("map", LongSerializer.INSTANCE, DoubleSerializer.INSTANCE);
        }

        @Override
        public void write(MapState<Long, Double> state, long key) throws Exception {
            state.putAll(entries(key));
        }

        @Override
        public boolean holds(MapState<Long, Double> state, long key) throws Exception {
            Map<Long, Double> found = new HashMap<>();
            for (var entry : state.entries()) found.put(entry.getKey(), entry.getValue());
            return found.equals(entries(key));
        }
    };

    StateDescriptor<S, ?> descriptor();

    /** Gives the current key its initial contents. */
    void write(S state, long key) throws Exception;

    /** Whether the current key has its initial contents. */
    boolean holds(S state, long key) throws Exception;

    static long number(long seed) {
        return new SplittableRandom(seed).nextLong();
    }

    static Map<Long, Double> entries(long seed) {
        var random = new SplittableRandom(seed);
        Map<Long, Double> entries = new HashMap<>();
        for (long mapKey = 0; mapKey < MAP_ENTRIES; mapKey++) entries.put(mapKey, random.nextDouble());
        return entries;
    }
}
