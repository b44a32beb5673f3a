package io.siltstone.flink;

import io.siltstone.flink.StoredState.Kind;
import java.io.IOException;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.core.memory.DataOutputSerializer;
import org.apache.flink.runtime.state.CompositeKeySerializationUtils;
import org.apache.flink.runtime.state.StateSnapshotTransformer;
import org.apache.flink.runtime.state.StateSnapshotTransformer.CollectionStateSnapshotTransformer;
import org.apache.flink.runtime.state.StateSnapshotTransformer.CollectionStateSnapshotTransformer.TransformStrategy;
import org.apache.flink.runtime.state.StateSnapshotTransformer.StateSnapshotTransformFactory;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.apache.flink.util.InstantiationUtil;

/** Writes the items of one state as a canonical savepoint has them. It shares no serializer with the task. */
final class CanonicalEncoder {
    static final byte LIST_DELIMITER = ',';
    /** The longest array that a JVM allocates. */
    private static final int VALUE_BYTES_MAX = Integer.MAX_VALUE - 8;

    private final StoredState state;
    private final int groupBytes;
    private boolean isVoid;
    /** Whether key and namespace both vary in length, and are therefore each followed by it. */
    private boolean ambiguous;
    private StateSnapshotTransformer<byte[]> valueTransformer;
    private StateSnapshotTransformer<Object> elementTransformer;
    private TypeSerializer<Object> elementSerializer;

    @SuppressWarnings("unchecked")
    CanonicalEncoder(StoredState state, TypeSerializer<?> keySerializer, int keyGroups) {
        this.state = state;
        this.groupBytes = CompositeKeySerializationUtils.computeRequiredBytesInKeyGroupPrefix(keyGroups);
        if (state.isQueue()) {
            return;
        }
        TypeSerializer<?> namespaceSerializer = state.keyValueMeta().getNamespaceSerializer();
        isVoid = Channel.isStoredEmpty(namespaceSerializer);
        ambiguous = CompositeKeySerializationUtils.isAmbiguousKeyPossible(keySerializer, namespaceSerializer);
        var transformers = (StateSnapshotTransformFactory<Object>) state.transformers();
        if (state.kind() == Kind.LIST) {
            elementTransformer = transformers.createForDeserializedState().orElse(null);
            elementSerializer = (TypeSerializer<Object>)
                    Kind.LIST.itemSerializer(state.keyValueMeta().getStateSerializer()).duplicate();
        } else {
            valueTransformer = transformers.createForSerializedState().orElse(null);
        }
    }

    byte[] key(ExportedItem item, DataOutputSerializer out) throws IOException {
        out.clear();
        CompositeKeySerializationUtils.writeKeyGroup(item.group(), groupBytes, out);
        appendName(item.key(), out);
        appendName(item.namespace(), out);
        if (isVoid) {
            VoidNamespaceSerializer.INSTANCE.serialize(VoidNamespace.INSTANCE, out);
        }
        item.mapKey().writeTo(out);
        return out.getCopyOfBuffer();
    }

    private void appendName(Bytes name, DataOutputSerializer out) throws IOException {
        name.writeTo(out);
        if (ambiguous) {
            CompositeKeySerializationUtils.writeVariableIntBytes(name.length(), out);
        }
    }

    /** Returns whether the item was kept. With {@code follows}, {@code out} has earlier elements of its list. */
    boolean appendValue(Bytes item, boolean follows, DataOutputSerializer out) throws IOException {
        boolean isMap = state.kind() == Kind.MAP && !state.isQueue();
        if (isMap && item.isNullMapValue()) {
            out.writeBoolean(true);
            return true;
        }
        Bytes value = transformed(isMap ? item.mapValue() : item, follows);
        if (value == null) {
            return false;
        }
        if (out.length() + 1L + value.length() > VALUE_BYTES_MAX) {
            throw new IOException("A row of state \"" + state.meta().getName() + "\" is longer than the 2 GiB that a "
                    + "canonical savepoint can hold. Take a native savepoint, which has no such limit.");
        }
        if (isMap || follows) {
            out.writeByte(isMap ? 0 : LIST_DELIMITER);
        }
        value.writeTo(out);
        return true;
    }

    private Bytes transformed(Bytes value, boolean follows) throws IOException {
        if (valueTransformer != null) {
            byte[] kept = valueTransformer.filterOrTransform(value.toArray());
            return kept == null ? null : Bytes.of(kept);
        }
        boolean stopped = follows
                && elementTransformer instanceof CollectionStateSnapshotTransformer<?> collection
                && collection.getFilterStrategy() == TransformStrategy.STOP_ON_FIRST_INCLUDED;
        if (elementTransformer == null || stopped) {
            return value;
        }
        Object element = value.deserialize(elementSerializer, new DataInputDeserializer());
        Object kept = elementTransformer.filterOrTransform(element);
        return kept == null ? null : Bytes.of(InstantiationUtil.serializeToByteArray(elementSerializer, kept));
    }
}
