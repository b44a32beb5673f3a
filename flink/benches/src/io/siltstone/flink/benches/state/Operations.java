package io.siltstone.flink.benches.state;

import java.util.List;
import java.util.Map;
import java.util.stream.LongStream;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.runtime.state.KeyedStateBackend;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Level;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;
import org.openjdk.jmh.infra.BenchmarkParams;
import org.openjdk.jmh.infra.Blackhole;

/** The operations of Flink's state benchmarks. Each invocation sets the next key and then works on it. */
@State(Scope.Thread)
public class Operations {
    /** JMH makes an instance per operation, and the data must outlive them. */
    static Dataset<?> loaded;

    private final Dataset<?> data = loaded;
    private final KeyedStateBackend<Long> backend = data.backend;
    private final List<Long> hundredElements = LongStream.range(0, 100).map(Kind::number).boxed().toList();
    private final Map<Long, Double> tenEntries = Kind.entries(-1);
    private ValueState<Long> value;
    private ListState<Long> list;
    private MapState<Long, Double> map;
    private int firstPosition;
    private long invocations;

    @Setup(Level.Trial)
    @SuppressWarnings("unchecked")
    public void bind() {
        if (data.state instanceof ValueState) value = (ValueState<Long>) data.state;
        if (data.state instanceof ListState) list = (ListState<Long>) data.state;
        if (data.state instanceof MapState) map = (MapState<Long, Double>) data.state;
    }

    @Setup(Level.Iteration)
    public void start() {
        data.startIteration();
        firstPosition = data.position;
        invocations = 0;
    }

    /** Undoes growth and removal, outside the timed part, so that every iteration starts from the same contents. */
    @TearDown(Level.Iteration)
    public void undo(BenchmarkParams params) throws Exception {
        String name = params.getBenchmark();
        boolean removed = name.endsWith(".mapRemove");
        if (!removed && !name.endsWith(".listAppend") && !name.endsWith(".listAddAll")) return;
        data.position = firstPosition;
        for (long left = Math.min(invocations, data.keys.length); left > 0; left--) {
            if (removed) {
                mapUpdate();
            } else {
                data.write(data.nextKey());
            }
        }
    }

    @Benchmark
    public Long valueGet() throws Exception {
        loadedKey();
        return value.value();
    }

    @Benchmark
    public void valueUpdate() throws Exception {
        loadedKey();
        value.update(someLong());
    }

    @Benchmark
    public void valueAdd() throws Exception {
        newKey();
        value.update(someLong());
    }

    @Benchmark
    public Iterable<Long> listGet() throws Exception {
        loadedKey();
        return list.get();
    }

    @Benchmark
    public void listGetAndIterate(Blackhole sink) throws Exception {
        loadedKey();
        for (Long element : list.get()) sink.consume(element);
    }

    @Benchmark
    public void listUpdate() throws Exception {
        loadedKey();
        list.update(List.of(someLong()));
    }

    @Benchmark
    public void listAdd() throws Exception {
        newKey();
        list.update(List.of(someLong()));
    }

    @Benchmark
    public void listAppend() throws Exception {
        loadedKey();
        list.add(someLong());
    }

    @Benchmark
    public void listAddAll() throws Exception {
        loadedKey();
        list.addAll(hundredElements);
    }

    @Benchmark
    public Double mapGet() throws Exception {
        loadedKey();
        return map.get(mapKey());
    }

    /** Half of the probes miss. */
    @Benchmark
    public boolean mapContains() throws Exception {
        loadedKey();
        return map.contains(2 * mapKey());
    }

    @Benchmark
    public boolean mapIsEmpty() throws Exception {
        loadedKey();
        return map.isEmpty();
    }

    @Benchmark
    public void mapKeys(Blackhole sink) throws Exception {
        loadedKey();
        for (Long key : map.keys()) sink.consume(key);
    }

    @Benchmark
    public void mapValues(Blackhole sink) throws Exception {
        loadedKey();
        for (Double number : map.values()) sink.consume(number);
    }

    @Benchmark
    public void mapEntries(Blackhole sink) throws Exception {
        loadedKey();
        for (var entry : map.entries()) consume(entry, sink);
    }

    @Benchmark
    public void mapIterator(Blackhole sink) throws Exception {
        loadedKey();
        for (var entries = map.iterator(); entries.hasNext(); ) consume(entries.next(), sink);
    }

    @Benchmark
    public void mapUpdate() throws Exception {
        loadedKey();
        map.put(mapKey(), (double) someLong());
    }

    @Benchmark
    public void mapAdd() throws Exception {
        newKey();
        map.put(mapKey(), (double) someLong());
    }

    @Benchmark
    public void mapPutAll() throws Exception {
        loadedKey();
        map.putAll(tenEntries);
    }

    @Benchmark
    public void mapRemove() throws Exception {
        loadedKey();
        map.remove(mapKey());
    }

    private void loadedKey() {
        invocations++;
        backend.setCurrentKey(data.nextKey());
    }

    /** There are as many new keys as loaded ones. As in Flink's benchmarks, later passes overwrite them. */
    private void newKey() {
        invocations++;
        backend.setCurrentKey(data.keys.length + data.nextKey());
    }

    private long mapKey() {
        return data.position % Kind.MAP_ENTRIES;
    }

    private long someLong() {
        return Kind.number(invocations);
    }

    private static void consume(Map.Entry<Long, Double> entry, Blackhole sink) {
        sink.consume(entry.getKey());
        sink.consume(entry.getValue());
    }
}
