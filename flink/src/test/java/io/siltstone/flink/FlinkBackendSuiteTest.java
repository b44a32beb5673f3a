package io.siltstone.flink;

import java.nio.file.Path;
import java.util.List;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.state.CheckpointStorage;
import org.apache.flink.runtime.state.ConfigurableStateBackend;
import org.apache.flink.runtime.state.StateBackendTestBase;
import org.apache.flink.runtime.state.storage.FileSystemCheckpointStorage;
import org.apache.flink.runtime.state.storage.JobManagerCheckpointStorage;
import org.apache.flink.testutils.junit.extensions.parameterized.Parameter;
import org.apache.flink.testutils.junit.extensions.parameterized.ParameterizedTestExtension;
import org.apache.flink.testutils.junit.extensions.parameterized.Parameters;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

/** Flink's suite for keyed backends, in the two set-ups in which Flink runs it for RocksDB. */
@ExtendWith(ParameterizedTestExtension.class)
class FlinkBackendSuiteTest extends StateBackendTestBase<SiltstoneStateBackend> {
    @TempDir
    private Path checkpoints;

    @Parameter
    public boolean incremental;

    @Parameters(name = "incremental: {0}")
    public static List<Boolean> modes() {
        return List.of(true, false);
    }

    @Override
    protected ConfigurableStateBackend getStateBackend() {
        Configuration config = new Configuration().set(CheckpointingOptions.INCREMENTAL_CHECKPOINTS, incremental);
        return new SiltstoneStateBackend().configure(config, getClass().getClassLoader());
    }

    @Override
    protected CheckpointStorage getCheckpointStorage() {
        return incremental
                ? new JobManagerCheckpointStorage()
                : new FileSystemCheckpointStorage(checkpoints.toUri(), 0);
    }

    @Override
    protected boolean isSerializerPresenceRequiredOnRestore() {
        return false;
    }

    @Override
    protected boolean supportsAsynchronousSnapshots() {
        return true;
    }

    @Override
    protected boolean isSafeToReuseKVState() {
        return true;
    }
}
