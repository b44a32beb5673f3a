package io.siltstone.flink;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.common.typeutils.base.ListSerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.runtime.state.ListDelimitedSerializer;
import org.apache.flink.runtime.state.internal.InternalListState;

final class SiltstoneListState<K, N, V> extends AbstractState<K, N, List<V>> implements InternalListState<K, N, V> {
    private final TypeSerializer<V> elementSerializer;

    SiltstoneListState(Access<K, N, List<V>> access) {
        super(access);
        this.elementSerializer = ((ListSerializer<V>) access.valueSerializer()).getElementSerializer();
    }

    @Override
    public Iterable<V> get() throws IOException {
        return getInternal();
    }

    @Override
    public List<V> getInternal() throws IOException {
        DataInputDeserializer reply = begin(Command.READ_LIST).ask();
        if (reply == null) {
            return null;
        }
        long rest = reply.readLong();
        try {
            int count = reply.readInt();
            List<V> elements = read(reply, count, new ArrayList<>(count));
            for (byte[] batch; rest != 0 && (batch = Native.nextBatch(rest)) != null; ) {
                reply.setBuffer(batch);
                read(reply, reply.readInt(), elements);
            }
            return elements;
        } finally {
            if (rest != 0) {
                Native.close(rest);
            }
        }
    }

    private List<V> read(DataInputDeserializer batch, int count, List<V> elements) throws IOException {
        for (int i = 0; i < count; i++) {
            elements.add(elementSerializer.deserialize(batch));
        }
        return elements;
    }

    @Override
    public void add(V element) throws IOException {
        begin(Command.APPEND).count(1).field(checked(element), elementSerializer).commit();
    }

    @Override
    public void addAll(List<V> elements) throws IOException {
        write(Command.APPEND, elements);
    }

    @Override
    public void update(List<V> elements) throws IOException {
        write(Command.REPLACE_LIST, elements);
    }

    @Override
    public void updateInternal(List<V> elements) throws IOException {
        update(elements);
    }

    private void write(int command, List<V> elements) throws IOException {
        Objects.requireNonNull(elements, "The list of values cannot be null.");
        Channel channel = begin(command).count(elements.size());
        for (V element : elements) {
            channel.field(checked(element), elementSerializer);
        }
        channel.commit();
    }

    private V checked(V element) {
        return Objects.requireNonNull(element, "You cannot add null to a ListState.");
    }

    @Override
    public void mergeNamespaces(N target, Collection<N> sources) throws IOException {
        for (N source : sources == null ? List.<N>of() : sources) {
            if (source != null) {
                access.begin(Command.MOVE_LIST, source)
                        .otherNamespace(access.key(), target, access.namespaceSerializer())
                        .commit();
            }
        }
    }

    @Override
    byte[] serialized(Access<K, N, List<V>> query, N queried) throws IOException {
        SiltstoneListState<K, N, V> state = new SiltstoneListState<>(query);
        state.setCurrentNamespace(queried);
        List<V> elements = state.getInternal();
        return elements == null ? null : new ListDelimitedSerializer().serializeList(elements, state.elementSerializer);
    }
}
