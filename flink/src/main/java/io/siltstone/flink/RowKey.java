package io.siltstone.flink;

import java.io.IOException;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.core.memory.DataOutputSerializer;

/** A key with its key group, serialized once for all accesses to it. */
final class RowKey {
    private static final int FRAMING_BYTES = Short.BYTES + Integer.BYTES;
    private static final VarHandle INT = MethodHandles.byteArrayViewVarHandle(int[].class, ByteOrder.BIG_ENDIAN);

    private final DataOutputSerializer bytes = new DataOutputSerializer(64);
    private boolean isSet;

    <K> RowKey set(K key, TypeSerializer<K> serializer, int group) {
        isSet = false;
        try {
            bytes.clear();
            bytes.writeShort(group);
            bytes.writeInt(0);
            serializer.serialize(key, bytes);
        } catch (IOException e) {
            throw new SiltstoneException("A key cannot be serialized.", e);
        }
        INT.set(bytes.getSharedBuffer(), Short.BYTES, length());
        isSet = true;
        return this;
    }

    int length() {
        return bytes.length() - FRAMING_BYTES;
    }

    void writeTo(DataOutputSerializer out) throws IOException {
        if (!isSet) {
            throw new IllegalStateException("No key is set. Keyed state works only on a keyed stream.");
        }
        out.write(bytes.getSharedBuffer(), 0, bytes.length());
    }
}
