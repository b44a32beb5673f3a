package io.siltstone.flink;

import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.UUID;
import org.apache.flink.configuration.IllegalConfigurationException;
import org.apache.flink.configuration.MemorySize;
import org.apache.flink.configuration.TaskManagerOptions;
import org.apache.flink.runtime.execution.Environment;
import org.apache.flink.runtime.memory.OpaqueMemoryResource;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.runtime.state.StateBackend.KeyedStateBackendParameters;
import org.apache.flink.runtime.state.ttl.TtlTimeProvider;
import org.apache.flink.util.FileUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One backend's native store with all that it holds: its working directory and a lease on the slot's memory. */
final class Store implements AutoCloseable {
    private static final Logger LOG = LoggerFactory.getLogger(Store.class);
    private static final int MAILBOX_BYTES = 64 << 10;

    private final Path directory;
    private final OpaqueMemoryResource<Handle> budget;
    private final KeyGroupRange keyGroups;
    /** Null for the system's, which the store reads itself. */
    private final TtlTimeProvider clock;
    private final ByteBuffer mailbox = ByteBuffer.allocateDirect(MAILBOX_BYTES);
    private long toldMillis = Long.MIN_VALUE;
    /** At first that of a store which is being opened. */
    private Handle handle = new Handle(0);

    Store(KeyedStateBackendParameters<?> parameters, Path parent) throws Exception {
        directory = parent.resolve("siltstone-" + parameters.getJobID() + "-" + UUID.randomUUID()).toAbsolutePath();
        keyGroups = parameters.getKeyGroupRange();
        clock = parameters.getTtlTimeProvider() == TtlTimeProvider.DEFAULT ? null : parameters.getTtlTimeProvider();
        Environment environment = parameters.getEnv();
        if (parameters.getManagedMemoryFraction() <= 0 || environment.getMemoryManager().getMemorySize() == 0) {
            throw new IllegalConfigurationException("the slot has no managed memory for state; raise "
                    + TaskManagerOptions.MANAGED_MEMORY_SIZE.key() + ", or the weight of STATE_BACKEND in "
                    + TaskManagerOptions.MANAGED_MEMORY_CONSUMER_WEIGHTS.key());
        }
        int slots = environment.getTaskManagerInfo().getConfiguration().get(TaskManagerOptions.NUM_TASK_SLOTS);
        budget = environment.getMemoryManager().getSharedMemoryResourceForManagedMemory(
                "state-siltstone-managed-memory",
                bytes -> new Handle(Native.budget(bytes, slots)),
                parameters.getManagedMemoryFraction());
    }

    /** Creates the directory, and returns the handle through which files are added. */
    long begin() {
        handle = new Handle(Native.begin(budget.getResourceHandle().id(), directory.toString(),
                keyGroups.getStartKeyGroup(), keyGroups.getEndKeyGroup(), clock == null));
        return handle.id();
    }

    void finish() {
        handle = new Handle(Native.finish(handle.id(), mailbox));
    }

    long id() {
        return handle.id();
    }

    ByteBuffer mailbox() {
        return mailbox;
    }

    Path directory() {
        return directory;
    }

    MemorySize budgetSize() {
        return new MemorySize(budget.getSize());
    }

    long budgetUsedBytes() {
        return Native.budgetUsedBytes(budget.getResourceHandle().id());
    }

    /** Background threads never call into Java, so any other clock than the system's is passed on before each use. */
    void tellTime() {
        if (clock != null && clock.currentTimestamp() != toldMillis) {
            toldMillis = clock.currentTimestamp();
            Native.setTime(id(), toldMillis);
        }
    }

    @Override
    public void close() {
        handle.close();
        try {
            budget.close();
            FileUtils.deleteDirectory(directory.toFile());
        } catch (Exception e) {
            LOG.warn("Cannot remove the working directory {}.", directory, e);
        }
    }
}
