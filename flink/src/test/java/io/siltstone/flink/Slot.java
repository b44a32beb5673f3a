package io.siltstone.flink;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.Closeable;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.JobID;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.common.typeutils.base.StringSerializer;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.StateBackendOptions;
import org.apache.flink.core.fs.CloseableRegistry;
import org.apache.flink.metrics.Gauge;
import org.apache.flink.metrics.MetricGroup;
import org.apache.flink.metrics.groups.UnregisteredMetricsGroup;
import org.apache.flink.runtime.jobgraph.JobVertexID;
import org.apache.flink.runtime.operators.testutils.MockEnvironment;
import org.apache.flink.runtime.state.AsyncKeyedStateBackend;
import org.apache.flink.runtime.state.CheckpointableKeyedStateBackend;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.runtime.state.KeyedStateBackendParametersImpl;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.apache.flink.runtime.state.LocalRecoveryConfig;
import org.apache.flink.runtime.state.LocalSnapshotDirectoryProviderImpl;
import org.apache.flink.runtime.state.StateBackend;
import org.apache.flink.runtime.state.StateBackendLoader;
import org.apache.flink.runtime.state.TestTaskStateManager;
import org.apache.flink.runtime.util.TestingTaskManagerRuntimeInfo;
import org.apache.flink.util.Disposable;
import org.apache.flink.util.FileUtils;
import org.apache.flink.util.IOUtils;
import org.apache.flink.util.InstantiationUtil;

/** A TaskManager's slot with no cluster around it: managed memory, a local directory, metrics and a manual clock. */
public final class Slot implements AutoCloseable {
    public static final String SILTSTONE = SiltstoneStateBackendFactory.class.getName();
    public static final String ROCKSDB = "rocksdb";
    public static final String HEAP = "hashmap";

    static final int KEY_GROUPS = 128;

    /** Deleted on close. Tests keep their checkpoints here too. */
    final Path directory;

    final Configuration config = new Configuration().set(CheckpointingOptions.INCREMENTAL_CHECKPOINTS, true);
    final MockEnvironment environment;

    /** The gauges of the backend opened last, by dotted name. */
    final Map<String, Gauge<?>> gauges = new HashMap<>();

    final Map<String, Long> initializationMetrics = new HashMap<>();

    /** The TTL time. */
    volatile long nowMs;

    private final Path local;
    private final CloseableRegistry backends = new CloseableRegistry();

    public Slot() {
        this(false);
    }

    Slot(boolean localRecovery) {
        this(localRecovery, 64 << 20);
    }

    Slot(boolean localRecovery, long managedMemoryBytes) {
        try {
            directory = Files.createTempDirectory("slot");
            local = Files.createDirectory(directory.resolve("local"));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        LocalRecoveryConfig recovery = localRecovery
                ? LocalRecoveryConfig.backupAndRecoveryEnabled(new LocalSnapshotDirectoryProviderImpl(
                        directory.resolve("recovery").toFile(), new JobID(), new JobVertexID(), 0))
                : LocalRecoveryConfig.BACKUP_AND_RECOVERY_DISABLED;
        environment = MockEnvironment.builder()
                .setManagedMemorySize(managedMemoryBytes)
                .setTaskStateManager(new TestTaskStateManager(recovery))
                .setTaskManagerRuntimeInfo(new TestingTaskManagerRuntimeInfo(config, local.toFile()))
                .build();
    }

    /** A backend that owns every key group. */
    CheckpointableKeyedStateBackend<String> open(String type, Collection<KeyedStateHandle> restored) throws Exception {
        return open(type, KEY_GROUPS, KeyGroupRange.of(0, KEY_GROUPS - 1), restored);
    }

    public CheckpointableKeyedStateBackend<String> open(
            String type, int keyGroups, KeyGroupRange range, Collection<KeyedStateHandle> restored) throws Exception {
        return open(type, StringSerializer.INSTANCE, keyGroups, range, restored);
    }

    <K> CheckpointableKeyedStateBackend<K> open(
            String type, TypeSerializer<K> keys, int keyGroups, KeyGroupRange range,
            Collection<KeyedStateHandle> restored) throws Exception {
        // Flink closes this registry as soon as the restore is over.
        try (var restoring = new CloseableRegistry()) {
            var backend = load(type).createKeyedStateBackend(parameters(keys, keyGroups, range, restored, restoring));
            backends.registerCloseable(() -> dispose(backend));
            return backend;
        }
    }

    /** Siltstone, for an operator on the State V2 API. */
    AsyncKeyedStateBackend<String> openAsync(Collection<KeyedStateHandle> restored) throws Exception {
        try (var restoring = new CloseableRegistry()) {
            var backend = load(SILTSTONE).createAsyncKeyedStateBackend(parameters(
                    StringSerializer.INSTANCE, KEY_GROUPS, KeyGroupRange.of(0, KEY_GROUPS - 1), restored, restoring));
            backends.registerCloseable(() -> dispose(backend));
            return backend;
        }
    }

    Operator start(String type) throws Exception {
        return restore(type, List.of());
    }

    Operator restore(String type, Collection<KeyedStateHandle> restored) throws Exception {
        return new Operator(open(type, restored), StateTtlConfig.DISABLED);
    }

    /** What a new Siltstone backend finds in a snapshot. */
    Map<String, Object> contentsOf(Collection<KeyedStateHandle> snapshot) throws Exception {
        Operator restored = restore(SILTSTONE, snapshot);
        Map<String, Object> contents = restored.contents();
        dispose(restored.backend);
        return contents;
    }

    static <B extends Closeable & Disposable> void dispose(B backend) throws IOException {
        backend.close();
        try {
            backend.dispose();
        } catch (Exception e) {
            throw new IOException(e);
        }
    }

    long gauge(String name) {
        return ((Number) gauges.get("siltstone." + name).getValue()).longValue();
    }

    /** Fails unless every working directory is gone and all managed memory is back. */
    void assertReleased() {
        assertThat(local.toFile().list()).noneMatch(name -> name.startsWith("siltstone-"));
        assertThat(environment.getMemoryManager().verifyEmpty()).as("managed memory is released").isTrue();
    }

    @Override
    public void close() throws IOException {
        try {
            backends.close();
            assertReleased();
        } finally {
            IOUtils.closeQuietly(environment);
            FileUtils.deleteDirectory(directory.toFile());
        }
    }

    private StateBackend load(String type) throws Exception {
        Configuration chosen = new Configuration(config).set(StateBackendOptions.STATE_BACKEND, type);
        StateBackend backend = StateBackendLoader.loadStateBackendFromConfig(chosen, getClass().getClassLoader(), null);
        // It reaches a TaskManager in serialized form.
        return InstantiationUtil.clone(backend);
    }

    private <K> KeyedStateBackendParametersImpl<K> parameters(
            TypeSerializer<K> keys, int keyGroups, KeyGroupRange range, Collection<KeyedStateHandle> restored,
            CloseableRegistry restoring) {
        gauges.clear();
        initializationMetrics.clear();
        // Half of the managed memory, so that RocksDB fits beside Siltstone.
        return new KeyedStateBackendParametersImpl<>(
                environment, environment.getJobID(), "operator", keys, keyGroups, range,
                environment.getTaskKvStateRegistry(), () -> nowMs, metricGroup(""),
                (name, value) -> initializationMetrics.merge(name, value, Long::sum), restored, restoring, 0.5);
    }

    private MetricGroup metricGroup(String prefix) {
        return new UnregisteredMetricsGroup() {
            @Override
            public MetricGroup addGroup(String name) {
                return metricGroup(prefix + name + ".");
            }

            @Override
            public <T, G extends Gauge<T>> G gauge(String name, G gauge) {
                gauges.put(prefix + name, gauge);
                return gauge;
            }
        };
    }
}
