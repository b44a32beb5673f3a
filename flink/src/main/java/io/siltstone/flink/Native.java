package io.siltstone.flink;

import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import org.apache.flink.core.fs.FSDataInputStream;

/**
 * The calls into Rust. A {@code long} that names an object is a handle, which {@link #close} frees. Any call may throw
 * {@link SiltstoneException}, and does so for a closed handle.
 */
final class Native {
    private Native() {}

    /** Rewrites one value, list element or map value. */
    interface Converter {
        byte[] convert(byte[] item) throws IOException;
    }

    /** Closing twice does nothing. */
    static native void close(long handle);

    /** Memory and threads for the stores of one of a process's {@code slots}. */
    static native long budget(long bytes, int slots);

    static native long budgetUsedBytes(long budget);

    /** Begins to open a store. Without {@code systemClock}, its time is that of {@link #setTime}. */
    static native long begin(long budget, String directory, int firstGroup, int lastGroup, boolean systemClock);

    /** Chooses the snapshots to start from, and names the files that the directory lacks or has damaged. */
    static native String[] adopt(long opening, byte[][] manifests);

    /** Fetches the store's key groups of one such file, and returns how many bytes it read. */
    static native long unpack(long opening, byte[] record, String origin, FSDataInputStream source) throws IOException;

    /** Closes {@code opening}, and returns the store. */
    static native long finish(long opening, ByteBuffer mailbox);

    /** Returns the number by which commands name the state. */
    static native int register(long store, String name, int kind, int layout, long ttlMillis);

    /** Rewrites all items of a state, or none. It must then be registered again. */
    static native void migrate(long store, String name, int kind, int layout, Converter converter) throws IOException;

    /** Runs the commands in the mailbox. Returns -1, or the length of a reply, which is in the mailbox if it fits. */
    static native int exchange(long store, int length);

    /** The reply that did not fit. */
    static native byte[] takeReply(long store);

    /** Runs commands without the mailbox. Returns the reply or null. */
    static native byte[] call(long store, byte[] commands, int length);

    static native void setTime(long store, long nowMillis);

    /** Rewrites all files, and waits for that. */
    static native void compact(long store);

    /** Leaves {@code figures} as they are while the store is stalled or closed. */
    static native void stats(long store, long[] figures);

    /** Batches of a key field and a namespace field for each row, in {@code namespace} unless that is null. */
    static native long keys(long store, int[] states, byte[] namespace);

    /** Returns null at the end. */
    static native byte[] nextBatch(long batches);

    /** Captures the store in constant time. Calls on a snapshot wait for its flush, on any thread. */
    static native long snapshot(long store);

    /** Names the snapshot's files. Each can be {@linkplain #pack packed}, unless it is among {@code stored}. */
    static native String[] settle(long snapshot, String[] stored);

    /** Whether copies of its working files would restore it. After a rescale, some hold only the store's share. */
    static native boolean isWhole(long snapshot);

    static native byte[] manifest(long snapshot);

    /** Writes a file compressed, and returns the record that {@link #unpack} needs. */
    static native byte[] pack(long snapshot, String name, OutputStream target) throws IOException;

    /**
     * Batches of all items, by key group and then by state. Each has an index into {@code states} (int), its key group
     * (short), whether it starts its row (boolean), and fields for key, namespace, map key or timer, and value.
     */
    static native long export(long snapshot, String[] states);
}
