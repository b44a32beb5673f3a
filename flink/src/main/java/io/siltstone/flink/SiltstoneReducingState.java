package io.siltstone.flink;

import java.io.IOException;
import org.apache.flink.api.common.functions.ReduceFunction;
import org.apache.flink.runtime.state.internal.InternalReducingState;

final class SiltstoneReducingState<K, N, V> extends AccumulatingState<K, N, V, V, V>
        implements InternalReducingState<K, N, V> {
    private final ReduceFunction<V> function;

    SiltstoneReducingState(Access<K, N, V> access, ReduceFunction<V> function) {
        super(access);
        this.function = function;
    }

    @Override
    V merge(V first, V second) throws Exception {
        return function.reduce(first, second);
    }

    @Override
    public V get() throws IOException {
        return getInternal();
    }

    @Override
    public void add(V value) throws Exception {
        V old = getInternal();
        updateInternal(old == null ? value : function.reduce(old, value));
    }
}
