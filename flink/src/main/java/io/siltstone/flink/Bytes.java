package io.siltstone.flink;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.core.memory.DataOutputSerializer;

/** Part of an array. */
record Bytes(byte[] array, int start, int end) {
    static final Bytes EMPTY = of(new byte[0]);

    static Bytes of(byte[] array) {
        return new Bytes(array, 0, array.length);
    }

    /** Takes a length and that many bytes from a buffer that wraps a whole array. */
    static Bytes field(ByteBuffer buffer) {
        int length = buffer.getInt();
        int start = buffer.position();
        return new Bytes(buffer.array(), start, buffer.position(start + length).position());
    }

    int length() {
        return end - start;
    }

    byte[] toArray() {
        return Arrays.copyOfRange(array, start, end);
    }

    void writeTo(DataOutputSerializer out) throws IOException {
        out.write(array, start, length());
    }

    <T> T deserialize(TypeSerializer<T> serializer, DataInputDeserializer in) {
        in.setBuffer(array, start, length());
        try {
            return serializer.deserialize(in);
        } catch (IOException e) {
            throw new SiltstoneException("Stored state cannot be read with " + serializer + ".", e);
        }
    }

    /** Whether a map's item stands for null. */
    boolean isNullMapValue() {
        return array[end - 1] != 0;
    }

    /** A map's item without its null flag. */
    Bytes mapValue() {
        return new Bytes(array, start, end - 1);
    }
}
