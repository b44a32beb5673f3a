package io.siltstone.flink;

import java.io.IOException;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.runtime.state.KeyGroupRangeAssignment;

/** What a state object reaches its rows through: the backend's channel and current key, or those of a query. */
record Access<K, N, V>(
        Channel channel,
        RowKey key,
        int keyGroups,
        int state,
        TypeSerializer<K> keySerializer,
        TypeSerializer<N> namespaceSerializer,
        TypeSerializer<V> valueSerializer) {
    /** For a query from any thread, with serializers that are safe on it. */
    Access<K, N, V> forQuery(
            K queried, TypeSerializer<K> keys, TypeSerializer<N> namespaces, TypeSerializer<V> values) {
        RowKey row = new RowKey().set(queried, keys, KeyGroupRangeAssignment.assignToKeyGroup(queried, keyGroups));
        return new Access<>(channel.forQuery(), row, keyGroups, state, keys, namespaces, values);
    }

    Channel begin(int command, N namespace) throws IOException {
        return channel.begin(command, state).row(key, namespace, namespaceSerializer);
    }
}
