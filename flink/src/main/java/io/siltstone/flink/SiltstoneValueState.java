package io.siltstone.flink;

import java.io.IOException;
import org.apache.flink.runtime.state.internal.InternalValueState;

final class SiltstoneValueState<K, N, V> extends SingleValueState<K, N, V> implements InternalValueState<K, N, V> {
    private final V defaultValue;

    SiltstoneValueState(Access<K, N, V> access, V defaultValue) {
        super(access);
        this.defaultValue = defaultValue;
    }

    @Override
    public V value() throws IOException {
        V value = read(namespace);
        return value != null || defaultValue == null ? value : access.valueSerializer().copy(defaultValue);
    }

    @Override
    public void update(V value) throws IOException {
        write(namespace, value);
    }
}
