package io.siltstone.flink;

import java.io.IOException;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.queryablestate.client.state.serialization.KvStateSerializer;
import org.apache.flink.runtime.state.internal.InternalKvState;

/** What all kinds of state share. */
abstract class AbstractState<K, N, V> implements InternalKvState<K, N, V> {
    final Access<K, N, V> access;
    N namespace;

    AbstractState(Access<K, N, V> access) {
        this.access = access;
    }

    /** A row in the format of queryable state, or null if it is empty. */
    abstract byte[] serialized(Access<K, N, V> query, N queried) throws IOException;

    final Channel begin(int command) throws IOException {
        return access.begin(command, namespace);
    }

    @Override
    public final void clear() {
        try {
            begin(Command.CLEAR).commit();
        } catch (IOException e) {
            throw new SiltstoneException("A namespace cannot be serialized.", e);
        }
    }

    @Override
    public final void setCurrentNamespace(N namespace) {
        this.namespace = namespace;
    }

    @Override
    public final byte[] getSerializedValue(
            byte[] keyAndNamespace, TypeSerializer<K> keys, TypeSerializer<N> namespaces, TypeSerializer<V> values)
            throws IOException {
        Tuple2<K, N> row = KvStateSerializer.deserializeKeyAndNamespace(keyAndNamespace, keys, namespaces);
        return serialized(access.forQuery(row.f0, keys, namespaces, values), row.f1);
    }

    @Override
    public final TypeSerializer<K> getKeySerializer() {
        return access.keySerializer();
    }

    @Override
    public final TypeSerializer<N> getNamespaceSerializer() {
        return access.namespaceSerializer();
    }

    @Override
    public final TypeSerializer<V> getValueSerializer() {
        return access.valueSerializer();
    }

    @Override
    public final StateIncrementalVisitor<K, N, V> getStateIncrementalVisitor(int entriesMax) {
        throw new UnsupportedOperationException("Siltstone removes expired state in the background.");
    }
}
