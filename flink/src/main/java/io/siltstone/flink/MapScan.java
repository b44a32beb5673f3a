package io.siltstone.flink;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.NoSuchElementException;
import org.apache.flink.util.function.ThrowingConsumer;

/** Goes through a map row a batch at a time. It holds nothing native, so it needs no closing and tolerates writes. */
final class MapScan {
    private static final int BATCH_ENTRIES = 128;

    private final Channel channel;
    private final int state;
    private final byte[] row;
    private final int batchEntries;
    private ByteBuffer batch;
    private int remaining;
    private boolean more = true;
    private Bytes key;
    private Bytes item;

    MapScan(Channel channel, int state, byte[] row) {
        this(channel, state, row, BATCH_ENTRIES);
    }

    MapScan(Channel channel, int state, byte[] row, int batchEntries) {
        this.channel = channel;
        this.state = state;
        this.row = row;
        this.batchEntries = batchEntries;
    }

    boolean hasNext() {
        if (remaining == 0 && more) {
            fetch();
        }
        return remaining > 0;
    }

    private void fetch() {
        // The least key after the last one is that with a zero byte appended.
        Bytes from = key == null ? Bytes.EMPTY : Bytes.of(Arrays.copyOf(key.toArray(), key.length() + 1));
        byte[] reply = begin(Command.MAP_SCAN, next -> next.count(batchEntries).field(from)).askForCopy();
        batch = reply == null ? null : ByteBuffer.wrap(reply);
        more = batch != null && batch.get() != 0;
        remaining = batch == null ? 0 : batch.getInt();
    }

    void advance() {
        if (!hasNext()) {
            throw new NoSuchElementException();
        }
        remaining--;
        key = Bytes.field(batch);
        item = Bytes.field(batch);
    }

    Bytes key() {
        return key;
    }

    Bytes item() {
        return item;
    }

    /** Begins a command on the row, for callers that cannot throw {@link IOException}. */
    Channel begin(int command, ThrowingConsumer<Channel, IOException> arguments) {
        try {
            arguments.accept(channel.begin(command, state).row(row));
            return channel;
        } catch (IOException e) {
            throw new SiltstoneException("A map entry cannot be serialized.", e);
        }
    }
}
