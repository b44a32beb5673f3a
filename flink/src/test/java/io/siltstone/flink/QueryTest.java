package io.siltstone.flink;

import static io.siltstone.flink.Slot.SILTSTONE;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.LongStream;
import org.apache.flink.api.common.typeutils.base.ListSerializer;
import org.apache.flink.api.common.typeutils.base.LongSerializer;
import org.apache.flink.api.common.typeutils.base.StringSerializer;
import org.apache.flink.queryablestate.client.state.serialization.KvStateSerializer;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Queryable state reads on a thread of its own, while the task's last writes may still be buffered. */
class QueryTest {
    private static final StringSerializer STRINGS = StringSerializer.INSTANCE;
    private static final int ELEMENTS = 50_000;

    @AutoClose
    private final Slot slot = new Slot();

    private Operator operator;

    @BeforeEach
    void open() throws Exception {
        operator = slot.start(SILTSTONE);
        operator.select("key");
    }

    @Test
    void aQuerySeesTheWritesOfAnIdleTask() throws Exception {
        operator.fixedList.add(1L);
        var query = new FutureTask<>(this::queryList);
        new Thread(query).start();
        assertThat(query.get()).containsExactly(1L);
        operator.fixedList.add(2L);
        assertThat(operator.fixedList.get()).containsExactly(1L, 2L);
    }

    @Test
    void queriesNeitherMissNorRepeatTheWritesOfABusyTask() throws Exception {
        var written = new AtomicInteger();
        var queries = new FutureTask<>(() -> {
            for (int before = 0; before < ELEMENTS; ) {
                before = written.get();
                assertThat(queryList().size()).isGreaterThanOrEqualTo(before);
            }
            return null;
        });
        new Thread(queries).start();
        try {
            for (long element = 0; element < ELEMENTS; element++) {
                operator.fixedList.add(element);
                written.incrementAndGet();
                // A read sends the buffer, and a long value replaces its array.
                operator.value.update("v".repeat(element % 1_000 == 0 ? 100_000 : 1));
                if (element % 7 == 0) {
                    assertThat(operator.value.value()).startsWith("v");
                }
            }
        } finally {
            written.set(ELEMENTS);
        }
        queries.get();
        assertThat(operator.fixedList.get()).isEqualTo(LongStream.range(0, ELEMENTS).boxed().toList());
    }

    private List<Long> queryList() throws Exception {
        byte[] row = KvStateSerializer.serializeKeyAndNamespace("key", STRINGS, "", STRINGS);
        var elements = LongSerializer.INSTANCE;
        byte[] found = operator.fixedList.getSerializedValue(row, STRINGS, STRINGS, new ListSerializer<>(elements));
        return found == null ? List.of() : KvStateSerializer.deserializeList(found, elements);
    }
}
