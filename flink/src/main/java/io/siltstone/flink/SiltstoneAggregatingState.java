package io.siltstone.flink;

import java.io.IOException;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.runtime.state.internal.InternalAggregatingState;

final class SiltstoneAggregatingState<K, N, I, A, O> extends AccumulatingState<K, N, I, A, O>
        implements InternalAggregatingState<K, N, I, A, O> {
    private final AggregateFunction<I, A, O> function;

    SiltstoneAggregatingState(Access<K, N, A> access, AggregateFunction<I, A, O> function) {
        super(access);
        this.function = function;
    }

    @Override
    A merge(A first, A second) {
        return function.merge(first, second);
    }

    @Override
    public O get() throws IOException {
        A accumulator = getInternal();
        return accumulator == null ? null : function.getResult(accumulator);
    }

    @Override
    public void add(I value) throws IOException {
        A accumulator = getInternal();
        updateInternal(function.add(value, accumulator == null ? function.createAccumulator() : accumulator));
    }
}
