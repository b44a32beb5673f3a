package io.siltstone.flink;

import java.io.IOException;
import java.util.Collection;
import java.util.Objects;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.runtime.state.InternalKeyContext;
import org.apache.flink.runtime.state.InternalPriorityQueue;
import org.apache.flink.runtime.state.KeyExtractorFunction;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.runtime.state.KeyGroupedInternalPriorityQueue;
import org.apache.flink.runtime.state.Keyed;
import org.apache.flink.runtime.state.PriorityComparable;
import org.apache.flink.runtime.state.PriorityComparator;
import org.apache.flink.runtime.state.heap.AbstractHeapPriorityQueueElement;
import org.apache.flink.runtime.state.heap.KeyGroupPartitionedPriorityQueue;
import org.apache.flink.util.CloseableIterator;
import org.apache.flink.util.function.ThrowingConsumer;

/** One key group of a queue whose elements are not Flink's timers. Its order is that of their bytes. */
final class ElementQueue<T> extends AbstractHeapPriorityQueueElement implements InternalPriorityQueue<T> {
    private final QueueRows<T> rows;
    private final KeyGroupRange group;
    private final byte[] row;
    private T head;
    private boolean knowsHead;

    private ElementQueue(QueueRows<T> rows, int group) {
        this.rows = rows;
        this.group = KeyGroupRange.of(group, group);
        this.row = rows.row(group);
    }

    static <T extends PriorityComparable<? super T> & Keyed<?>> KeyGroupedInternalPriorityQueue<T> ofAllGroups(
            Channel channel, StoredState state, InternalKeyContext<?> keyContext) {
        QueueRows<T> rows = new QueueRows<>(channel, state);
        return new KeyGroupPartitionedPriorityQueue<T, ElementQueue<T>>(
                KeyExtractorFunction.forKeyedObjects(),
                PriorityComparator.forPriorityComparableObjects(),
                (group, groups, extractor, comparator) -> new ElementQueue<>(rows, group),
                keyContext.getKeyGroupRange(),
                keyContext.getNumberOfKeyGroups());
    }

    private MapScan scan() {
        return new MapScan(rows.channel(), rows.state().number(), row, 1);
    }

    @Override
    public T peek() {
        if (!knowsHead) {
            MapScan scan = scan();
            head = null;
            if (scan.hasNext()) {
                scan.advance();
                head = scan.key().deserialize(rows.serializer(), new DataInputDeserializer());
            }
            knowsHead = true;
        }
        return head;
    }

    @Override
    public T poll() {
        T first = peek();
        if (first != null) {
            remove(first);
        }
        return first;
    }

    @Override
    public boolean add(T element) {
        return change(
                Command.MAP_PUT, channel -> channel.count(1).mapKey(element, rows.serializer()).field(Bytes.EMPTY));
    }

    @Override
    public boolean remove(T element) {
        return change(Command.MAP_REMOVE, channel -> channel.mapKey(element, rows.serializer()));
    }

    /** Returns whether the head has changed. */
    private boolean change(int command, ThrowingConsumer<Channel, IOException> arguments) {
        T before = peek();
        scan().begin(command, arguments).commit();
        knowsHead = false;
        return !Objects.equals(before, peek());
    }

    @Override
    public void addAll(Collection<? extends T> elements) {
        if (elements != null) {
            elements.forEach(this::add);
        }
    }

    @Override
    public boolean isEmpty() {
        return peek() == null;
    }

    @Override
    public int size() {
        return rows.size(group);
    }

    @Override
    public CloseableIterator<T> iterator() {
        return rows.iterator(group);
    }
}
