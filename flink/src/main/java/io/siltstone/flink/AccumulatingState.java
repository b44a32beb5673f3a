package io.siltstone.flink;

import java.io.IOException;
import java.util.Collection;
import java.util.List;
import org.apache.flink.runtime.state.internal.InternalMergingState;

/** What reducing and aggregating state share. */
abstract class AccumulatingState<K, N, I, A, O> extends SingleValueState<K, N, A>
        implements InternalMergingState<K, N, I, A, O> {
    AccumulatingState(Access<K, N, A> access) {
        super(access);
    }

    abstract A merge(A first, A second) throws Exception;

    @Override
    public final A getInternal() throws IOException {
        return read(namespace);
    }

    @Override
    public final void updateInternal(A value) throws IOException {
        write(namespace, value);
    }

    /** The target comes last, as in RocksDB, which a function that is not commutative can tell. */
    @Override
    public final void mergeNamespaces(N target, Collection<N> sources) throws Exception {
        A merged = null;
        for (N source : sources == null ? List.<N>of() : sources) {
            A value = source == null ? null : read(source);
            if (value != null) {
                write(source, null);
                merged = merged == null ? value : merge(merged, value);
            }
        }
        if (merged != null) {
            A value = read(target);
            write(target, value == null ? merged : merge(merged, value));
        }
    }
}
