package io.siltstone.flink;

import java.nio.ByteBuffer;
import java.util.Spliterator;
import java.util.Spliterators;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;

/** The records of a native result that comes in batches. It closes itself at the end. */
final class Batches implements AutoCloseable {
    private final Handle handle;
    private ByteBuffer batch = ByteBuffer.allocate(0);

    Batches(long handle) {
        this.handle = new Handle(handle);
    }

    /** A buffer that stands at the next record, or null at the end. */
    ByteBuffer next() {
        if (batch != null && !batch.hasRemaining()) {
            byte[] bytes = Native.nextBatch(handle.id());
            batch = bytes == null ? null : ByteBuffer.wrap(bytes);
            if (batch == null) {
                close();
            }
        }
        return batch;
    }

    <T> Stream<T> stream(Function<ByteBuffer, T> read) {
        Spliterator<T> records = new Spliterators.AbstractSpliterator<>(Long.MAX_VALUE, Spliterator.ORDERED) {
            @Override
            public boolean tryAdvance(Consumer<? super T> action) {
                ByteBuffer record = next();
                if (record != null) {
                    action.accept(read.apply(record));
                }
                return record != null;
            }
        };
        return StreamSupport.stream(records, false).onClose(this::close);
    }

    @Override
    public void close() {
        handle.close();
    }
}
