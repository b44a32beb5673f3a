package io.siltstone.flink;

import java.io.IOException;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.flink.runtime.state.CheckpointStateOutputStream;
import org.apache.flink.runtime.state.CheckpointStreamFactory;
import org.apache.flink.runtime.state.CheckpointedStateScope;
import org.apache.flink.runtime.state.StreamStateHandle;
import org.apache.flink.util.function.ThrowingRunnable;

/** Checkpoint storage that lets a test fail or cancel an upload before a stream is opened, written or finished. */
final class HookedStreams implements CheckpointStreamFactory {
    private final CheckpointStreamFactory storage;
    private final AtomicInteger callsLeft = new AtomicInteger(-1);
    private volatile ThrowingRunnable<IOException> action;

    HookedStreams(CheckpointStreamFactory storage) {
        this.storage = storage;
    }

    void atCall(int call, ThrowingRunnable<IOException> action) {
        this.action = action;
        callsLeft.set(call);
    }

    @Override
    public CheckpointStateOutputStream createCheckpointStateOutputStream(CheckpointedStateScope scope)
            throws IOException {
        call();
        CheckpointStateOutputStream out = storage.createCheckpointStateOutputStream(scope);
        return new CheckpointStateOutputStream() {
            @Override
            public void write(int value) throws IOException {
                out.write(value);
            }

            @Override
            public void write(byte[] bytes, int offset, int length) throws IOException {
                call();
                out.write(bytes, offset, length);
            }

            @Override
            public StreamStateHandle closeAndGetHandle() throws IOException {
                call();
                return out.closeAndGetHandle();
            }

            @Override
            public long getPos() throws IOException {
                return out.getPos();
            }

            @Override
            public void flush() throws IOException {
                out.flush();
            }

            @Override
            public void sync() throws IOException {
                out.sync();
            }

            @Override
            public void close() throws IOException {
                out.close();
            }
        };
    }

    @Override
    public boolean canFastDuplicate(StreamStateHandle handle, CheckpointedStateScope scope) throws IOException {
        return storage.canFastDuplicate(handle, scope);
    }

    @Override
    public List<StreamStateHandle> duplicate(List<StreamStateHandle> handles, CheckpointedStateScope scope)
            throws IOException {
        return storage.duplicate(handles, scope);
    }

    @Override
    public boolean couldReuseStateHandle(StreamStateHandle handle) {
        return storage.couldReuseStateHandle(handle);
    }

    @Override
    public void reusePreviousStateHandle(Collection<? extends StreamStateHandle> handles) {
        storage.reusePreviousStateHandle(handles);
    }

    private void call() throws IOException {
        if (callsLeft.getAndDecrement() == 0) {
            action.run();
        }
    }
}
