package io.siltstone.flink.benches.nexmark;

import java.util.Objects;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.RowKind;

/**
 * Folds a changelog into a fingerprint of the table that it leaves. A row adds its hash and a retraction subtracts it,
 * so neither the order nor the intermediate results matter. The job must run in this JVM and must not restart.
 */
final class Digest implements Sink<RowData> {
    private static final long serialVersionUID = 1;
    private static final AtomicLong ROWS = new AtomicLong();
    private static final AtomicLong SUM = new AtomicLong();

    private final RowData.FieldGetter[] fields;

    Digest(RowType type) {
        fields = IntStream.range(0, type.getFieldCount())
                .mapToObj(field -> RowData.createFieldGetter(type.getTypeAt(field), field))
                .toArray(RowData.FieldGetter[]::new);
    }

    /** Returns the fingerprint of the job that has just ended, which is empty if it left no rows, and resets it. */
    static String take() {
        long rows = ROWS.getAndSet(0);
        long sum = SUM.getAndSet(0);
        return rows == 0 ? "" : "%d rows, digest %016x".formatted(rows, sum);
    }

    @Override
    public SinkWriter<RowData> createWriter(WriterInitContext context) {
        return new SinkWriter<>() {
            private long rows;
            private long sum;

            @Override
            public void write(RowData row, Context context) {
                int sign = row.getRowKind() == RowKind.INSERT || row.getRowKind() == RowKind.UPDATE_AFTER ? 1 : -1;
                rows += sign;
                sum += sign * hash(row);
            }

            @Override
            public void flush(boolean endOfInput) {
                ROWS.addAndGet(rows);
                SUM.addAndGet(sum);
                rows = 0;
                sum = 0;
            }

            @Override
            public void close() {}
        };
    }

    private long hash(RowData row) {
        long hash = 1;
        for (RowData.FieldGetter field : fields) {
            hash = (hash + Objects.hashCode(field.getFieldOrNull(row))) * 0x9e3779b97f4a7c15L;
            // Without this the sum would be linear, and blind to fields swapped between rows.
            hash ^= hash >>> 29;
        }
        return hash;
    }
}
