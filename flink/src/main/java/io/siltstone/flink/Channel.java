package io.siltstone.flink;

import java.io.IOException;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.core.memory.DataOutputSerializer;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;

/**
 * One thread's way to a store: it writes {@link Command}s and reads their replies.
 *
 * <p>Writes wait in the buffer for the next read, so that an update and the following get share one native call. A
 * command counts only once it is committed, so a serializer that throws halfway changes nothing.
 *
 * <p>A query from another thread sends the waiting writes itself. Committed bytes change only under this object's
 * lock, so the task takes that to send them, and neither to write nor to read when none are waiting.
 */
final class Channel {
    // The engine's limits. They are checked here too, so that the call at fault fails and not a later one.
    static final int KEY_BYTES_MAX = 65_535;
    static final int TIMER_KEY_BYTES_MAX = 65_525;
    private static final int MAP_KEY_BYTES_MAX = 16 << 20;

    private static final int WAITING_BYTES_MAX = 4 << 10;
    private static final int BUFFER_BYTES = 2 * WAITING_BYTES_MAX;
    private static final int KEPT_BYTES_MAX = 1 << 20;
    /** A key group and two lengths. */
    private static final int ROW_FRAMING_BYTES = 10;
    private static final VarHandle INT = MethodHandles.byteArrayViewVarHandle(int[].class, ByteOrder.BIG_ENDIAN);

    private final Store store;
    private final long id;
    /** Null unless this is the task's own channel. */
    private final ByteBuffer mailbox;
    private final DataInputDeserializer reply = new DataInputDeserializer();
    private DataOutputSerializer out = new DataOutputSerializer(BUFFER_BYTES);
    private byte[] received = new byte[256];
    /** The array that holds the last reply, from its start. */
    private byte[] replyBytes = received;
    private final AtomicInteger committed = new AtomicInteger();
    /** The array with the committed bytes. That of {@link #out} may be replaced at any time. */
    private volatile byte[] committedBytes;
    /** How many of those bytes queries have sent. */
    private int sentByQueries;
    /** A query's failure to send them, which must fail the task too. */
    private RuntimeException queryFailure;
    private int rowStart;
    private int rowEnd;
    private int waitingBytesMax = WAITING_BYTES_MAX;

    private Channel(Store store, ByteBuffer mailbox) {
        this.store = store;
        this.id = store.id();
        this.mailbox = mailbox;
    }

    static Channel ofTask(Store store) {
        return new Channel(store, store.mailbox());
    }

    /** A channel for any one thread, which sees all writes so far. */
    synchronized Channel forQuery() {
        int start = sentByQueries;
        sentByQueries = committed.getAcquire();
        if (start < sentByQueries) {
            try {
                Native.call(id, Arrays.copyOfRange(committedBytes, start, sentByQueries), sentByQueries - start);
            } catch (RuntimeException e) {
                queryFailure = e;
            }
        }
        checkQueries();
        return new Channel(store, null);
    }

    private void checkQueries() {
        if (queryFailure != null) {
            throw new SiltstoneException("Earlier writes have failed: " + queryFailure.getMessage(), queryFailure);
        }
    }

    /** Drops the waiting writes, and lets each further one fail at once. */
    synchronized void close() {
        committed.setPlain(0);
        sentByQueries = 0;
        waitingBytesMax = 0;
    }

    Channel begin(int command, int state) throws IOException {
        out.setPositionUnsafe(committed.getPlain());
        out.writeInt(command << 24 | state);
        return this;
    }

    <N> Channel row(RowKey key, N namespace, TypeSerializer<N> namespaceSerializer) throws IOException {
        rowStart = out.length();
        key.writeTo(out);
        namespace(namespace, namespaceSerializer);
        rowEnd = out.length();
        return keyWithin(KEY_BYTES_MAX);
    }

    /** Unlike states, timers keep the byte of a void namespace, so that they come back as Flink serializes them. */
    <N> Channel timerRow(RowKey key, N namespace, TypeSerializer<N> namespaceSerializer) throws IOException {
        rowStart = out.length();
        key.writeTo(out);
        rowEnd = field(namespace, namespaceSerializer).out.length();
        return keyWithin(TIMER_KEY_BYTES_MAX);
    }

    /** Repeats a row from {@link #copyOfRow}. */
    Channel row(byte[] row) throws IOException {
        out.write(row);
        return this;
    }

    Channel row(int group, Bytes key, Bytes namespace) throws IOException {
        rowStart = out.length();
        out.writeShort(group);
        field(key).field(namespace);
        rowEnd = out.length();
        return keyWithin(KEY_BYTES_MAX);
    }

    byte[] copyOfRow() {
        return Arrays.copyOfRange(out.getSharedBuffer(), rowStart, rowEnd);
    }

    Channel keyWithin(int bytesMax) {
        checkLength("A key with its namespace", rowEnd - rowStart - ROW_FRAMING_BYTES, bytesMax);
        return this;
    }

    /** Adds a second namespace for the row's key. */
    <N> Channel otherNamespace(RowKey key, N namespace, TypeSerializer<N> serializer) throws IOException {
        int start = out.length();
        namespace(namespace, serializer);
        checkLength("A key with its namespace", key.length() + out.length() - start - Integer.BYTES, KEY_BYTES_MAX);
        return this;
    }

    private <N> void namespace(N namespace, TypeSerializer<N> serializer) throws IOException {
        if (isStoredEmpty(serializer)) {
            out.writeInt(0);
        } else {
            field(namespace, serializer);
        }
    }

    /** Most states have no namespace, and are spared the byte that stands for that. */
    static boolean isStoredEmpty(TypeSerializer<?> namespaceSerializer) {
        return namespaceSerializer instanceof VoidNamespaceSerializer;
    }

    private static void checkLength(String what, int bytes, int bytesMax) {
        if (bytes > bytesMax) {
            throw new SiltstoneException(what + " is " + bytes + " bytes long, and the limit is " + bytesMax + ".");
        }
    }

    <T> Channel field(T value, TypeSerializer<T> serializer) throws IOException {
        int at = reserveInt();
        serializer.serialize(value, out);
        return endField(at);
    }

    Channel field(Bytes bytes) throws IOException {
        out.writeInt(bytes.length());
        bytes.writeTo(out);
        return this;
    }

    <T> Channel mapKey(T key, TypeSerializer<T> serializer) throws IOException {
        int start = out.length();
        field(key, serializer);
        checkLength("A map key", out.length() - start - Integer.BYTES, MAP_KEY_BYTES_MAX);
        return this;
    }

    Channel mapKey(Bytes key) throws IOException {
        checkLength("A map key", key.length(), MAP_KEY_BYTES_MAX);
        return field(key);
    }

    /** The null flag comes last, so that a TTL's timestamp starts every item. */
    <T> Channel mapValue(T value, TypeSerializer<T> serializer) throws IOException {
        int at = reserveInt();
        if (value != null) {
            serializer.serialize(value, out);
        }
        out.writeBoolean(value == null);
        return endField(at);
    }

    Channel mapValue(Bytes value, boolean isNull) throws IOException {
        int at = reserveInt();
        value.writeTo(out);
        out.writeBoolean(isNull);
        return endField(at);
    }

    private Channel endField(int at) {
        return setInt(at, out.length() - at - Integer.BYTES);
    }

    Channel count(int count) throws IOException {
        out.writeInt(count);
        return this;
    }

    Channel timestamp(long timestamp) throws IOException {
        out.writeLong(timestamp);
        return this;
    }

    int reserveInt() throws IOException {
        out.writeInt(0);
        return out.length() - Integer.BYTES;
    }

    Channel setInt(int at, int value) {
        INT.set(out.getSharedBuffer(), at, value);
        return this;
    }

    /** Ends a write. */
    void commit() {
        if (committedBytes != out.getSharedBuffer()) {
            committedBytes = out.getSharedBuffer();
        }
        committed.setRelease(out.length());
        if (out.length() > waitingBytesMax) {
            flush();
        }
    }

    /** Sends the waiting writes. It comes before each use of the store that is not a command. */
    void flush() {
        send(committed.getPlain());
    }

    /** Ends a read. The reply is null if nothing was found, and otherwise valid until the next. */
    DataInputDeserializer ask() {
        int length = send(out.length());
        if (length < 0) {
            return null;
        }
        reply.setBuffer(replyBytes, 0, length);
        return reply;
    }

    /** Like {@link #ask}, for a reply to keep. */
    byte[] askForCopy() {
        int length = send(out.length());
        return length < 0 ? null : Arrays.copyOf(replyBytes, length);
    }

    /** Whether the reply to {@link Command#MAP_GET} is a null value. */
    boolean repliedNull() {
        return replyBytes[reply.available() - 1] != 0;
    }

    private int send(int length) {
        if (committed.getPlain() == 0) {
            return exchange(length);
        }
        synchronized (this) {
            checkQueries();
            int unsent = length - sentByQueries;
            if (sentByQueries > 0) {
                System.arraycopy(out.getSharedBuffer(), sentByQueries, out.getSharedBuffer(), 0, unsent);
                sentByQueries = 0;
            }
            committed.setPlain(0);
            return exchange(unsent);
        }
    }

    private int exchange(int length) {
        if (mailbox == null || length > mailbox.capacity()) {
            return sendLarge(length);
        }
        store.tellTime();
        mailbox.put(0, out.getSharedBuffer(), 0, length);
        int replyLength = Native.exchange(id, length);
        if (replyLength > mailbox.capacity()) {
            replyBytes = Native.takeReply(id);
        } else if (replyLength > 0) {
            if (replyLength > received.length) {
                received = new byte[Math.min(2 * replyLength, mailbox.capacity())];
            }
            if (replyBytes != received) {
                replyBytes = received;
            }
            mailbox.get(0, received, 0, replyLength);
        }
        return replyLength;
    }

    private int sendLarge(int length) {
        byte[] commands = out.getSharedBuffer();
        if (commands.length > KEPT_BYTES_MAX) {
            out = new DataOutputSerializer(BUFFER_BYTES);
            committedBytes = null;
        }
        if (mailbox != null) {
            store.tellTime();
        }
        byte[] found = Native.call(id, commands, length);
        replyBytes = found == null ? received : found;
        return found == null ? -1 : found.length;
    }
}
