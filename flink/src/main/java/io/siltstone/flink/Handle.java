package io.siltstone.flink;

import java.lang.ref.Cleaner;

/** Owns a native handle. If nobody closes it, as with a stream of keys that is dropped, the garbage collector does. */
final class Handle implements AutoCloseable {
    private static final Cleaner CLEANER = Cleaner.create();

    private final long id;
    private final Cleaner.Cleanable cleanable;

    Handle(long id) {
        this.id = id;
        this.cleanable = CLEANER.register(this, () -> Native.close(id));
    }

    long id() {
        return id;
    }

    @Override
    public void close() {
        cleanable.clean();
    }
}
