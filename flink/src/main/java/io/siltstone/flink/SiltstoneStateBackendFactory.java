package io.siltstone.flink;

import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.runtime.state.StateBackendFactory;

/** The class to name in {@code state.backend.type}. */
public final class SiltstoneStateBackendFactory implements StateBackendFactory<SiltstoneStateBackend> {
    @Override
    public SiltstoneStateBackend createFromConfig(ReadableConfig config, ClassLoader classLoader) {
        return new SiltstoneStateBackend().configure(config, classLoader);
    }
}
