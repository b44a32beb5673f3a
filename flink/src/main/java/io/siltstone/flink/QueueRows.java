package io.siltstone.flink;

import io.siltstone.flink.StoredState.Layout;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Iterator;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.util.CloseableIterator;

/** Reads the elements of a queue, which has one map row in each key group. */
record QueueRows<T>(Channel channel, StoredState state) {
    byte[] row(int group) {
        try {
            return channel.begin(Command.MAP_SCAN, state.number()).row(group, Bytes.EMPTY, Bytes.EMPTY).copyOfRow();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    TypeSerializer<T> serializer() {
        return state.<T>queueMeta().getElementSerializer();
    }

    /** The elements of the key groups in {@code range}, in byte order within each. */
    CloseableIterator<T> iterator(KeyGroupRange range) {
        DataInputDeserializer in = new DataInputDeserializer();
        Iterator<Integer> groups = range.iterator();
        return CloseableIterator.adapterForIterator(new Iterator<>() {
            private MapScan scan;

            @Override
            public boolean hasNext() {
                while ((scan == null || !scan.hasNext()) && groups.hasNext()) {
                    scan = new MapScan(channel, state.number(), row(groups.next()));
                }
                return scan.hasNext();
            }

            @Override
            public T next() {
                hasNext();
                scan.advance();
                return (state.layout() == Layout.TIMERS ? scan.item() : scan.key()).deserialize(serializer(), in);
            }
        });
    }

    int size(KeyGroupRange range) {
        int size = 0;
        for (Iterator<T> elements = iterator(range); elements.hasNext(); elements.next()) {
            size++;
        }
        return size;
    }
}
