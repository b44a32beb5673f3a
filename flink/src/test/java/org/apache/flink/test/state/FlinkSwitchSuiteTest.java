package org.apache.flink.test.state;

import static io.siltstone.flink.Slot.HEAP;
import static io.siltstone.flink.Slot.ROCKSDB;
import static io.siltstone.flink.Slot.SILTSTONE;

import io.siltstone.flink.Slot;
import java.util.Collection;
import java.util.List;
import org.apache.flink.runtime.state.CheckpointableKeyedStateBackend;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.apache.flink.testutils.junit.extensions.parameterized.Parameters;
import org.junit.jupiter.api.AutoClose;

/** Flink's test of changing backends by savepoint. It is in Flink's package because its base class is not public. */
class FlinkSwitchSuiteTest extends SavepointStateBackendSwitchTestBase {
    @AutoClose
    private static final Slot SLOT = new Slot();

    public FlinkSwitchSuiteTest(Backend from, Backend to) {
        super(from, to);
    }

    @Parameters(name = "from {0} to {1}")
    public static List<Backend[]> pairs() {
        Backend siltstone = new Backend(SILTSTONE);
        Backend rocksDb = new Backend(ROCKSDB);
        Backend heap = new Backend(HEAP);
        return List.of(
                new Backend[] {rocksDb, siltstone},
                new Backend[] {siltstone, rocksDb},
                new Backend[] {heap, siltstone},
                new Backend[] {siltstone, heap},
                new Backend[] {siltstone, siltstone});
    }

    record Backend(String type) implements BackendSwitchSpecs.BackendSwitchSpec {
        @Override
        public CheckpointableKeyedStateBackend<String> createBackend(
                KeyGroupRange range, int keyGroups, Collection<KeyedStateHandle> restored) throws Exception {
            return SLOT.open(type, keyGroups, range, restored);
        }

        @Override
        public void close() {}
    }
}
