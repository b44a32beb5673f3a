package io.siltstone.flink;

import java.util.List;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.state.StateBackendMigrationTestBase;
import org.apache.flink.testutils.junit.extensions.parameterized.Parameter;
import org.apache.flink.testutils.junit.extensions.parameterized.ParameterizedTestExtension;
import org.apache.flink.testutils.junit.extensions.parameterized.Parameters;
import org.junit.jupiter.api.extension.ExtendWith;

/** Flink's suite for serializer upgrades. */
@ExtendWith(ParameterizedTestExtension.class)
class FlinkMigrationSuiteTest extends StateBackendMigrationTestBase<SiltstoneStateBackend> {
    @Parameter
    public boolean incremental;

    @Parameters(name = "incremental: {0}")
    public static List<Boolean> modes() {
        return List.of(true, false);
    }

    @Override
    protected SiltstoneStateBackend getStateBackend() {
        Configuration config = new Configuration().set(CheckpointingOptions.INCREMENTAL_CHECKPOINTS, incremental);
        return new SiltstoneStateBackend().configure(config, getClass().getClassLoader());
    }
}
