package io.siltstone.flink.benches.state;

import java.time.Duration;
import java.util.List;
import java.util.SplittableRandom;
import org.apache.flink.api.common.state.State;
import org.apache.flink.api.common.state.StateDescriptor;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.api.common.typeutils.base.LongSerializer;
import org.apache.flink.runtime.state.CheckpointableKeyedStateBackend;
import org.apache.flink.state.forst.sync.ForStSyncKeyedStateBackend;
import org.apache.flink.state.rocksdb.RocksDBKeyedStateBackend;

/**
 * One state with its keys, which are loaded once and serve every operation.
 *
 * <p>The clock counts ticks, each a hundredth of the time to live. Every key has its own phase among the hundred, and
 * is stamped with the latest tick of that phase. So each tick expires one percent of the keys.
 */
final class Dataset<S extends State> {
    static final int TTL_TICKS = 100;
    private static final long TICK_MS = 10_000;
    private static final int CHECKED_KEYS = 20_000;

    final CheckpointableKeyedStateBackend<Long> backend;
    final S state;
    /** The loaded keys, shuffled. */
    final int[] keys;
    /** The index in {@link #keys} of the last one used. Operations carry on from it, so none inherits warm keys. */
    int position;

    private final Kind<S> kind;
    private final StateDescriptor<S, ?> descriptor;
    private final int ticksPerIteration;
    private long tick = TTL_TICKS;
    private long filledAtTick;
    private volatile long nowMs;

    Dataset(Slot slot, Kind<S> kind, int size, boolean ttl, int expiryPercent) throws Exception {
        this.kind = kind;
        ticksPerIteration = ttl ? expiryPercent : 0;
        keys = shuffled(size);
        descriptor = kind.descriptor();
        if (ttl) descriptor.enableTimeToLive(StateTtlConfig.newBuilder(Duration.ofMillis(TTL_TICKS * TICK_MS)).build());
        backend = slot.open(LongSerializer.INSTANCE, Slot.range(0, 1), () -> nowMs, List.of());
        state = Slot.state(backend, descriptor);
    }

    /** Writes every key at first, and later those whose time has run out. Returns whether there were any. */
    boolean fill() throws Exception {
        if (filledAtTick == tick) return false;
        for (long key = 0; key < keys.length; key++) {
            long stamp = tick - Math.floorMod(tick - Math.floorMod(Kind.number(~key), TTL_TICKS), TTL_TICKS);
            if (stamp > filledAtTick) {
                nowMs = stamp * TICK_MS;
                write(key);
            }
        }
        filledAtTick = tick;
        nowMs = tick * TICK_MS;
        return true;
    }

    void write(long key) throws Exception {
        backend.setCurrentKey(key);
        kind.write(state, key);
    }

    void startIteration() {
        tick += ticksPerIteration;
        nowMs = tick * TICK_MS;
    }

    /** Throws unless a sample of keys has its initial contents: a backend that lost them would read quickly. */
    void check() throws Exception {
        for (int checked = 0; checked < Math.min(keys.length, CHECKED_KEYS); checked++) {
            long key = nextKey();
            backend.setCurrentKey(key);
            if (!kind.holds(state, key)) throw new IllegalStateException("key " + key + " has lost its contents");
        }
    }

    long nextKey() {
        if (++position == keys.length) position = 0;
        return keys[position];
    }

    /** Leaves RocksDB and ForSt a single sorted run. */
    void compact() throws Exception {
        if (backend instanceof RocksDBKeyedStateBackend<Long> rocksDb) rocksDb.compactState(descriptor);
        if (backend instanceof ForStSyncKeyedStateBackend<Long> forSt) forSt.compactState(descriptor);
    }

    private static int[] shuffled(int size) {
        var random = new SplittableRandom(size);
        int[] order = new int[size];
        for (int next = 0; next < size; next++) {
            int other = random.nextInt(next + 1);
            order[next] = order[other];
            order[other] = next;
        }
        return order;
    }
}
