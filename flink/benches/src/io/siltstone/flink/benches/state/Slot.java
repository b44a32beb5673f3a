package io.siltstone.flink.benches.state;

import java.io.File;
import java.io.IOException;
import java.lang.reflect.Proxy;
import java.nio.file.Files;
import java.util.Collection;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Function;
import org.apache.flink.api.common.ExecutionConfig;
import org.apache.flink.api.common.JobID;
import org.apache.flink.api.common.JobInfoImpl;
import org.apache.flink.api.common.TaskInfoImpl;
import org.apache.flink.api.common.state.State;
import org.apache.flink.api.common.state.StateDescriptor;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.TaskManagerOptions;
import org.apache.flink.core.fs.CloseableRegistry;
import org.apache.flink.core.fs.Path;
import org.apache.flink.metrics.groups.UnregisteredMetricsGroup;
import org.apache.flink.runtime.checkpoint.CheckpointOptions;
import org.apache.flink.runtime.execution.Environment;
import org.apache.flink.runtime.io.disk.iomanager.IOManager;
import org.apache.flink.runtime.io.disk.iomanager.IOManagerAsync;
import org.apache.flink.runtime.jobgraph.JobVertexID;
import org.apache.flink.runtime.memory.MemoryManager;
import org.apache.flink.runtime.memory.SharedResources;
import org.apache.flink.runtime.metrics.groups.UnregisteredMetricGroups;
import org.apache.flink.runtime.query.KvStateRegistry;
import org.apache.flink.runtime.state.CheckpointableKeyedStateBackend;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.runtime.state.KeyGroupRangeAssignment;
import org.apache.flink.runtime.state.KeyedStateBackend;
import org.apache.flink.runtime.state.KeyedStateBackendParametersImpl;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.apache.flink.runtime.state.LocalRecoveryConfig;
import org.apache.flink.runtime.state.StateBackendLoader;
import org.apache.flink.runtime.state.TaskStateManager;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.apache.flink.runtime.state.filesystem.FsCheckpointStorageAccess;
import org.apache.flink.runtime.state.ttl.TtlTimeProvider;
import org.apache.flink.runtime.taskmanager.TaskManagerRuntimeInfo;
import org.apache.flink.util.SimpleUserCodeClassLoader;

/** What a task slot gives a keyed backend, with no cluster around it. It lasts as long as the JVM. */
final class Slot {
    static final int KEY_GROUPS = 128;

    private final ClassLoader loader = Slot.class.getClassLoader();
    private final JobID job = new JobID();
    private final File directory = Files.createTempDirectory("slot").toFile();
    private final ExecutorService pool = Executors.newCachedThreadPool();
    private final IOManager io = new IOManagerAsync(directory.getPath(), pool);
    private final SharedResources sharedResources = new SharedResources();
    private final Configuration config;
    private final MemoryManager memory;
    private final FsCheckpointStorageAccess storage;
    private long checkpointId;

    Slot(Configuration config) throws IOException {
        this.config = config;
        memory = MemoryManager.create(
                config.get(TaskManagerOptions.MANAGED_MEMORY_SIZE).getBytes(), MemoryManager.DEFAULT_PAGE_SIZE);
        Path checkpoints = Path.fromLocalFile(new File(directory, "checkpoints"));
        storage = new FsCheckpointStorageAccess(checkpoints, null, job, 20 << 10, 4 << 10);
        storage.initializeBaseLocationsForCheckpoint();
    }

    static KeyGroupRange range(int subtask, int parallelism) {
        return KeyGroupRangeAssignment.computeKeyGroupRangeForOperatorIndex(KEY_GROUPS, parallelism, subtask);
    }

    static <S extends State> S state(KeyedStateBackend<?> backend, StateDescriptor<S, ?> descriptor) throws Exception {
        return backend.getPartitionedState(VoidNamespace.INSTANCE, VoidNamespaceSerializer.INSTANCE, descriptor);
    }

    static void release(CheckpointableKeyedStateBackend<?> backend) throws IOException {
        backend.close();
        backend.dispose();
    }

    <K> CheckpointableKeyedStateBackend<K> open(
            TypeSerializer<K> keys, KeyGroupRange range, TtlTimeProvider clock, Collection<KeyedStateHandle> restored)
            throws Exception {
        var parameters = new KeyedStateBackendParametersImpl<>(
                environment(), job, "benchmark", keys, KEY_GROUPS, range,
                new KvStateRegistry().createTaskRegistry(job, new JobVertexID()),
                clock, new UnregisteredMetricsGroup(), restored, new CloseableRegistry());
        return StateBackendLoader.loadStateBackendFromConfig(config, loader, null).createKeyedStateBackend(parameters);
    }

    KeyedStateHandle checkpoint(CheckpointableKeyedStateBackend<?> backend) throws Exception {
        var location = storage.initializeLocationForCheckpoint(++checkpointId);
        var upload = backend.snapshot(checkpointId, 0, location, CheckpointOptions.forCheckpointWithDefaultLocation());
        upload.run();
        return upload.get().getJobManagerOwnedSnapshot();
    }

    private Environment environment() {
        var taskManager = partial(TaskManagerRuntimeInfo.class, method -> switch (method) {
            case "getConfiguration" -> config;
            case "getTmpWorkingDirectory" -> directory;
            case "getTmpDirectories" -> new String[] {directory.getPath()};
            default -> null;
        });
        var taskState = partial(TaskStateManager.class, method ->
                method.equals("createLocalRecoveryConfig") ? LocalRecoveryConfig.BACKUP_AND_RECOVERY_DISABLED : null);
        return partial(Environment.class, method -> switch (method) {
            case "getAsyncOperationsThreadPool" -> pool;
            case "getCheckpointStorageAccess" -> storage;
            case "getExecutionConfig" -> new ExecutionConfig();
            case "getIOManager" -> io;
            case "getJobConfiguration", "getTaskConfiguration" -> config;
            case "getJobID" -> job;
            case "getJobInfo" -> new JobInfoImpl(job, "benchmark");
            case "getMemoryManager" -> memory;
            case "getMetricGroup" -> UnregisteredMetricGroups.createUnregisteredTaskMetricGroup();
            case "getSharedResources" -> sharedResources;
            case "getTaskInfo" -> new TaskInfoImpl("benchmark", KEY_GROUPS, 0, 1, 0);
            case "getTaskManagerInfo" -> taskManager;
            case "getTaskStateManager" -> taskState;
            case "getUserCodeClassLoader" -> SimpleUserCodeClassLoader.create(loader);
            default -> null;
        });
    }

    /** Backends use few methods of these wide interfaces. The others throw. */
    private <T> T partial(Class<T> type, Function<String, Object> byMethodName) {
        return type.cast(Proxy.newProxyInstance(loader, new Class<?>[] {type}, (proxy, method, arguments) -> {
            Object value = byMethodName.apply(method.getName());
            if (value == null) throw new UnsupportedOperationException(method.toString());
            return value;
        }));
    }
}
