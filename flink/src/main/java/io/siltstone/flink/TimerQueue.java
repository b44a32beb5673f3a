package io.siltstone.flink;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Collection;
import java.util.HashSet;
import java.util.Set;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.runtime.state.InternalKeyContext;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.runtime.state.KeyGroupRangeAssignment;
import org.apache.flink.runtime.state.KeyGroupedInternalPriorityQueue;
import org.apache.flink.streaming.api.operators.TimerHeapInternalTimer;
import org.apache.flink.streaming.api.operators.TimerSerializer;
import org.apache.flink.util.CloseableIterator;

/** The timers of one service, in the store's own queue. Only the first is held here. */
final class TimerQueue<K, N> implements KeyGroupedInternalPriorityQueue<TimerHeapInternalTimer<K, N>> {
    private final Channel channel;
    private final int state;
    private final QueueRows<TimerHeapInternalTimer<K, N>> rows;
    private final TimerSerializer<K, N> serializer;
    private final TypeSerializer<N> namespaceSerializer;
    private final InternalKeyContext<?> keyContext;
    private final RowKey key = new RowKey();
    private TimerHeapInternalTimer<K, N> head;
    private boolean knowsHead;

    TimerQueue(Channel channel, StoredState state, InternalKeyContext<?> keyContext) {
        this.channel = channel;
        this.state = state.number();
        this.rows = new QueueRows<>(channel, state);
        this.serializer = (TimerSerializer<K, N>) rows.serializer();
        this.namespaceSerializer = serializer.getNamespaceSerializer();
        this.keyContext = keyContext;
    }

    @Override
    public TimerHeapInternalTimer<K, N> peek() {
        if (!knowsHead) {
            try {
                DataInputDeserializer reply = channel.begin(Command.FIRST_TIMER, state).ask();
                head = reply == null ? null : serializer.deserialize(reply);
            } catch (IOException e) {
                throw new SiltstoneException("A timer cannot be deserialized.", e);
            }
            knowsHead = true;
        }
        return head;
    }

    @Override
    public TimerHeapInternalTimer<K, N> poll() {
        TimerHeapInternalTimer<K, N> first = peek();
        if (first != null) {
            knowsHead = false;
            try {
                channel.begin(Command.POP_TIMER, state).commit();
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }
        return first;
    }

    @Override
    public boolean add(TimerHeapInternalTimer<K, N> timer) {
        return !(knowsHead && timer.equals(head)) && write(Command.SET_TIMER, timer);
    }

    @Override
    public boolean remove(TimerHeapInternalTimer<K, N> timer) {
        return write(Command.CANCEL_TIMER, timer);
    }

    /** Returns whether the head may have changed. */
    private boolean write(int command, TimerHeapInternalTimer<K, N> timer) {
        int group = KeyGroupRangeAssignment.assignToKeyGroup(timer.getKey(), keyContext.getNumberOfKeyGroups());
        if (!keyContext.getKeyGroupRange().contains(group)) {
            throw new IllegalArgumentException("A timer's key is in key group " + group + ", outside "
                    + keyContext.getKeyGroupRange() + ". Does the key have a stable hashCode()?");
        }
        knowsHead &= head != null && timer.getTimestamp() > head.getTimestamp();
        try {
            key.set(timer.getKey(), serializer.getKeySerializer(), group);
            channel.begin(command, state)
                    .timerRow(key, timer.getNamespace(), namespaceSerializer)
                    .timestamp(timer.getTimestamp())
                    .commit();
        } catch (IOException e) {
            throw new SiltstoneException("A timer cannot be serialized.", e);
        }
        return !knowsHead;
    }

    @Override
    public void addAll(Collection<? extends TimerHeapInternalTimer<K, N>> timers) {
        if (timers != null) {
            timers.forEach(this::add);
        }
    }

    @Override
    public boolean isEmpty() {
        return peek() == null;
    }

    @Override
    public int size() {
        return rows.size(keyContext.getKeyGroupRange());
    }

    @Override
    public CloseableIterator<TimerHeapInternalTimer<K, N>> iterator() {
        return rows.iterator(keyContext.getKeyGroupRange());
    }

    @Override
    public Set<TimerHeapInternalTimer<K, N>> getSubsetForKeyGroup(int group) {
        Set<TimerHeapInternalTimer<K, N>> timers = new HashSet<>();
        rows.iterator(KeyGroupRange.of(group, group)).forEachRemaining(timers::add);
        return timers;
    }
}
