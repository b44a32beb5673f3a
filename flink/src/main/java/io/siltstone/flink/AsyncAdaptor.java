package io.siltstone.flink;

import java.io.IOException;
import org.apache.flink.api.common.state.StateDescriptor;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.runtime.state.CheckpointableKeyedStateBackend;
import org.apache.flink.runtime.state.v2.StateDescriptorUtils;
import org.apache.flink.runtime.state.v2.adaptor.AsyncKeyedStateBackendAdaptor;
import org.apache.flink.runtime.state.v2.internal.InternalKeyedState;

/** Runs the State V2 API synchronously, as Flink's own adaptor does. That one drops TTLs and never disposes. */
final class AsyncAdaptor<K> extends AsyncKeyedStateBackendAdaptor<K> {
    AsyncAdaptor(CheckpointableKeyedStateBackend<K> backend) {
        super(backend);
    }

    @Override
    @SuppressWarnings({"rawtypes", "unchecked"})
    public <N, S extends InternalKeyedState, V> S createStateInternal(
            N defaultNamespace,
            TypeSerializer<N> namespaceSerializer,
            org.apache.flink.api.common.state.v2.StateDescriptor<V> descriptor)
            throws Exception {
        if (descriptor.getTtlConfig().isEnabled()) {
            // The superclass then finds this state by its name.
            StateDescriptor withTtl = StateDescriptorUtils.transformFromV2ToV1(descriptor);
            withTtl.enableTimeToLive(descriptor.getTtlConfig());
            getKeyedStateBackend().getOrCreateKeyedState(namespaceSerializer, withTtl);
        }
        return super.createStateInternal(defaultNamespace, namespaceSerializer, descriptor);
    }

    @Override
    public void close() throws IOException {
        getKeyedStateBackend().close();
    }

    @Override
    public void dispose() {
        getKeyedStateBackend().dispose();
    }
}
