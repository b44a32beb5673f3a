package io.siltstone.flink;

import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.IllegalConfigurationException;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.runtime.execution.Environment;
import org.apache.flink.runtime.state.AbstractKeyedStateBackend;
import org.apache.flink.runtime.state.AbstractManagedMemoryStateBackend;
import org.apache.flink.runtime.state.AsyncKeyedStateBackend;
import org.apache.flink.runtime.state.BackendBuildingException;
import org.apache.flink.runtime.state.ConfigurableStateBackend;
import org.apache.flink.runtime.state.DefaultOperatorStateBackendBuilder;
import org.apache.flink.runtime.state.OperatorStateBackend;
import org.apache.flink.util.IOUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Keeps keyed state and timers in Siltstone, on local disk and in managed memory. */
public final class SiltstoneStateBackend extends AbstractManagedMemoryStateBackend implements ConfigurableStateBackend {
    private static final long serialVersionUID = 1L;
    private static final Logger LOG = LoggerFactory.getLogger(SiltstoneStateBackend.class);
    /** Spreads the stores of one TaskManager over its disks. */
    private static final AtomicInteger STORES_OPENED = new AtomicInteger();

    /** Only the options that have been set. */
    private final Configuration options = new Configuration();

    /** Options that this backend was configured with before take precedence. */
    @Override
    public SiltstoneStateBackend configure(ReadableConfig config, ClassLoader classLoader) {
        SiltstoneStateBackend configured = new SiltstoneStateBackend();
        configured.take(config, SiltstoneOptions.LOCAL_DIRECTORIES);
        configured.take(config, SiltstoneOptions.TRANSFER_THREADS);
        configured.take(config, CheckpointingOptions.INCREMENTAL_CHECKPOINTS);
        configured.options.addAll(options);
        if (configured.options.get(SiltstoneOptions.TRANSFER_THREADS) < 1) {
            throw new IllegalConfigurationException(SiltstoneOptions.TRANSFER_THREADS.key() + " must be at least 1.");
        }
        configured.latencyTrackingConfigBuilder = latencyTrackingConfigBuilder.configure(config);
        configured.sizeTrackingConfigBuilder = sizeTrackingConfigBuilder.configure(config);
        return configured;
    }

    private <T> void take(ReadableConfig config, ConfigOption<T> option) {
        config.getOptional(option).ifPresent(value -> options.set(option, value));
    }

    @Override
    public <K> AbstractKeyedStateBackend<K> createKeyedStateBackend(KeyedStateBackendParameters<K> parameters)
            throws IOException {
        Environment environment = parameters.getEnv();
        Transfers transfers = new Transfers(options.get(SiltstoneOptions.TRANSFER_THREADS));
        boolean incremental = options.get(CheckpointingOptions.INCREMENTAL_CHECKPOINTS, true);
        Store store = null;
        try {
            NativeLibrary.load(environment.getTaskManagerInfo().getTmpWorkingDirectory().toPath());
            store = new Store(parameters, localDirectory(environment));
            Restored<K> restored = Restored.from(parameters, store, transfers);
            Checkpointer checkpointer = new Checkpointer(parameters, store, restored.ledger(), transfers, incremental);
            SiltstoneKeyedStateBackend<K> backend = new SiltstoneKeyedStateBackend<>(
                    parameters, store, restored, checkpointer,
                    latencyTrackingConfigBuilder.setMetricGroup(parameters.getMetricGroup()).build(),
                    sizeTrackingConfigBuilder.setMetricGroup(parameters.getMetricGroup()).build());
            StoreMetrics.register(parameters.getMetricGroup(), store);
            LOG.info("Opened the state of {} in {}, with {} of managed memory for its slot and {} checkpoints.",
                    parameters.getOperatorIdentifier(), store.directory(), store.budgetSize().toHumanReadableString(),
                    incremental ? "incremental" : "full");
            store = null;
            return backend;
        } catch (Exception e) {
            String operator = parameters.getOperatorIdentifier();
            throw new BackendBuildingException(
                    "Siltstone cannot open the state of " + operator + ": " + e.getMessage(), e);
        } finally {
            IOUtils.closeQuietly(store);
        }
    }

    private Path localDirectory(Environment environment) {
        // RocksDB's option, which is the fallback, also takes colons.
        String listed = options.get(SiltstoneOptions.LOCAL_DIRECTORIES, "");
        List<String> paths = Arrays.stream(listed.split(",|(?<!file):(?!//)"))
                .map(String::strip)
                .filter(path -> !path.isEmpty())
                .toList();
        if (paths.isEmpty()) {
            return environment.getTaskManagerInfo().getTmpWorkingDirectory().toPath();
        }
        var path = new org.apache.flink.core.fs.Path(
                paths.get(Math.floorMod(STORES_OPENED.getAndIncrement(), paths.size()))).toUri();
        if (path.getScheme() != null && !path.getScheme().equals("file")) {
            throw new IllegalConfigurationException(
                    SiltstoneOptions.LOCAL_DIRECTORIES.key() + " names " + path + ", which is not on a local disk.");
        }
        return Path.of(path.getPath());
    }

    @Override
    public <K> AsyncKeyedStateBackend<K> createAsyncKeyedStateBackend(KeyedStateBackendParameters<K> parameters)
            throws IOException {
        return new AsyncAdaptor<>(createKeyedStateBackend(parameters));
    }

    @Override
    public OperatorStateBackend createOperatorStateBackend(OperatorStateBackendParameters parameters) throws Exception {
        Environment environment = parameters.getEnv();
        return new DefaultOperatorStateBackendBuilder(
                        environment.getUserCodeClassLoader().asClassLoader(), environment.getExecutionConfig(), true,
                        parameters.getStateHandles(), parameters.getCancelStreamRegistry())
                .build();
    }

    @Override
    public boolean supportsAsyncKeyedStateBackend() {
        return true;
    }

    @Override
    public boolean supportsNoClaimRestoreMode() {
        return true;
    }

    @Override
    public boolean supportsSavepointFormat(SavepointFormatType format) {
        return true;
    }

    @Override
    public String toString() {
        return getName() + options;
    }
}
