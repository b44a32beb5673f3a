package io.siltstone.flink;

import static org.assertj.core.api.Assertions.assertThat;

import org.apache.flink.runtime.state.StateBackend;
import org.apache.flink.runtime.state.ttl.StateBackendTestContext;
import org.apache.flink.runtime.state.ttl.TtlStateTestBase;
import org.apache.flink.runtime.state.ttl.TtlTimeProvider;
import org.junit.jupiter.api.TestTemplate;

/** Flink's TTL suite, and compaction on each of its nine kinds of state. */
class FlinkTtlSuiteTest extends TtlStateTestBase {
    @Override
    protected StateBackendTestContext createStateBackendTestContext(TtlTimeProvider clock) {
        return new StateBackendTestContext(clock) {
            @Override
            protected StateBackend createStateBackend() {
                return new SiltstoneStateBackend();
            }
        };
    }

    /** The suite takes checkpoints, which copy files unfiltered, as RocksDB's do. SavepointTest covers the filter. */
    @Override
    public boolean isSavepoint() {
        return false;
    }

    @TestTemplate
    void compactionDropsStateExactlyWhenItExpires() throws Exception {
        initTest(getConfBuilder(TTL).build());
        SiltstoneKeyedStateBackend<String> backend = sbetc.getKeyedStateBackend();
        sbetc.setCurrentKey("old");
        ctx().update(ctx().updateEmpty);
        int rowsPerKey = backend.numKeyValueStateEntries();
        timeProvider.time = 1;
        sbetc.setCurrentKey("young");
        ctx().update(ctx().updateEmpty);

        timeProvider.time = TTL - 1;
        backend.compact();
        assertThat(backend.numKeyValueStateEntries()).isEqualTo(2 * rowsPerKey);

        timeProvider.time = TTL;
        backend.compact();
        assertThat(backend.numKeyValueStateEntries()).isPositive().isEqualTo(rowsPerKey);

        // A new backend has no cached rows, and with the clock turned back Flink hides nothing in its files.
        takeAndRestoreSnapshot(StateBackendTestContext.NUMBER_OF_KEY_GROUPS);
        timeProvider.time = 1;
        sbetc.setCurrentKey("young");
        assertThat(ctx().get()).isEqualTo(ctx().getUpdateEmpty);
        sbetc.setCurrentKey("old");
        assertThat(ctx().get()).isEqualTo(ctx().emptyValue);
    }
}
