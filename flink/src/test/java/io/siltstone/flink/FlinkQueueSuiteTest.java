package io.siltstone.flink;

import static io.siltstone.flink.Slot.SILTSTONE;

import java.util.List;
import org.apache.flink.api.common.typeutils.base.LongSerializer;
import org.apache.flink.runtime.state.InternalPriorityQueue;
import org.apache.flink.runtime.state.InternalPriorityQueueTestBase;
import org.junit.jupiter.api.AutoClose;

/** Flink's suite for timer queues. */
class FlinkQueueSuiteTest extends InternalPriorityQueueTestBase {
    @AutoClose
    private final Slot slot = new Slot();

    @Override
    protected InternalPriorityQueue<TestElement> newPriorityQueue(int initialCapacity) {
        try {
            int keyGroups = KEY_GROUP_RANGE.getNumberOfKeyGroups();
            return slot.open(SILTSTONE, LongSerializer.INSTANCE, keyGroups, KEY_GROUP_RANGE, List.of())
                    .create("queue", TestElementSerializer.INSTANCE);
        } catch (Exception e) {
            throw new AssertionError(e);
        }
    }

    @Override
    protected boolean testSetSemanticsAgainstDuplicateElements() {
        return true;
    }
}
