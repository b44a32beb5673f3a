package io.siltstone.flink;

import io.siltstone.flink.StoredState.Kind;
import io.siltstone.flink.StoredState.Layout;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.runtime.state.CompositeKeySerializationUtils;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.apache.flink.runtime.state.StateBackend.KeyedStateBackendParameters;
import org.apache.flink.runtime.state.StateSerializerProvider;
import org.apache.flink.runtime.state.metainfo.StateMetaInfoSnapshot;
import org.apache.flink.runtime.state.restore.FullSnapshotRestoreOperation;
import org.apache.flink.runtime.state.restore.KeyGroup;
import org.apache.flink.runtime.state.restore.KeyGroupEntry;
import org.apache.flink.runtime.state.restore.SavepointRestoreResult;
import org.apache.flink.runtime.state.restore.ThrowingIterator;
import org.apache.flink.streaming.api.operators.TimerSerializer;
import org.apache.flink.util.MathUtils;
import org.apache.flink.util.StateMigrationException;

/** Fills an empty store from a canonical savepoint, or from a checkpoint of the heap backend, which is the same. */
final class CanonicalImport<K> {
    private final KeyedStateBackendParameters<K> parameters;
    private final StateSerializerProvider<K> keySerializers;
    private final Channel channel;
    private final Catalog catalog;
    private final int groupBytes;
    private final DataInputDeserializer in = new DataInputDeserializer();

    CanonicalImport(
            KeyedStateBackendParameters<K> parameters,
            StateSerializerProvider<K> keySerializers,
            Channel channel,
            Catalog catalog) {
        this.parameters = parameters;
        this.keySerializers = keySerializers;
        this.channel = channel;
        this.catalog = catalog;
        this.groupBytes =
                CompositeKeySerializationUtils.computeRequiredBytesInKeyGroupPrefix(parameters.getNumberOfKeyGroups());
    }

    void run(List<KeyedStateHandle> handles) throws IOException, StateMigrationException {
        ClassLoader classLoader = parameters.getEnv().getUserCodeClassLoader().asClassLoader();
        var restore =
                new FullSnapshotRestoreOperation<>(parameters.getKeyGroupRange(), classLoader, handles, keySerializers);
        try (ThrowingIterator<SavepointRestoreResult> parts = restore.restore()) {
            while (parts.hasNext()) {
                addPart(parts.next());
            }
        }
        channel.flush();
    }

    private void addPart(SavepointRestoreResult part) throws IOException, StateMigrationException {
        try (ThrowingIterator<KeyGroup> groups = part.getRestoredKeyGroups()) {
            // Each part numbers its states in its own way.
            List<StoredState> states = new ArrayList<>();
            for (StateMetaInfoSnapshot meta : part.getStateMetaInfoSnapshots()) {
                states.add(catalog.restore(meta));
            }
            while (groups.hasNext()) {
                if (parameters.getCancelStreamRegistry().isClosed()) {
                    throw new IOException("the task was cancelled");
                }
                KeyGroup group = groups.next();
                try (ThrowingIterator<KeyGroupEntry> entries = group.getKeyGroupEntries()) {
                    while (entries.hasNext()) {
                        KeyGroupEntry entry = entries.next();
                        add(states.get(entry.getKvStateId()), group.getKeyGroupId(), entry.getKey(), entry.getValue());
                    }
                }
            }
        }
    }

    private void add(StoredState state, int group, byte[] name, byte[] value) throws IOException {
        in.setBuffer(name, groupBytes, name.length - groupBytes);
        if (state.isQueue()) {
            addToQueue(state, group, name);
            return;
        }
        TypeSerializer<K> keySerializer = keySerializers.currentSchemaSerializer();
        TypeSerializer<?> namespaceSerializer = state.keyValueMeta().getNamespaceSerializer();
        boolean ambiguous = CompositeKeySerializationUtils.isAmbiguousKeyPossible(keySerializer, namespaceSerializer);
        Bytes key = take(name, keySerializer, ambiguous);
        Bytes namespace = take(name, namespaceSerializer, ambiguous);
        int command = switch (state.kind()) {
            case VALUE -> Command.PUT;
            case LIST -> Command.APPEND;
            case MAP -> Command.MAP_PUT;
        };
        channel.begin(command, state.number())
                .row(group, key, Channel.isStoredEmpty(namespaceSerializer) ? Bytes.EMPTY : namespace);
        switch (state.kind()) {
            case VALUE -> channel.field(Bytes.of(value)).commit();
            case LIST -> addElements(Kind.LIST.itemSerializer(state.keyValueMeta().getStateSerializer()), value);
            case MAP -> addMapEntry(state, new Bytes(name, in.getPosition(), name.length), value);
        }
    }

    private void addElements(TypeSerializer<?> serializer, byte[] list) throws IOException {
        int at = channel.reserveInt();
        int count = 0;
        // Elements may hold the delimiter, so only their serializer can tell where they end.
        for (in.setBuffer(list); in.available() > 0; in.skipBytes(1)) {
            channel.field(take(list, serializer, false));
            count++;
        }
        channel.setInt(at, count).commit();
    }

    private void addMapEntry(StoredState state, Bytes mapKey, byte[] value) throws IOException {
        boolean isNull = value[0] != 0;
        // With a TTL, null is what RocksDB's cleanup leaves of an expired entry.
        if (!isNull || state.layout() != Layout.STAMPED) {
            channel.count(1).mapKey(mapKey).mapValue(isNull ? Bytes.EMPTY : new Bytes(value, 1, value.length), isNull);
            channel.commit();
        }
    }

    private void addToQueue(StoredState state, int group, byte[] name) throws IOException {
        TypeSerializer<?> elements = state.queueMeta().getElementSerializer();
        if (elements instanceof TimerSerializer<?, ?> serializer) {
            long timestamp = MathUtils.flipSignBit(in.readLong());
            Bytes key = take(name, serializer.getKeySerializer(), false);
            channel.begin(Command.SET_TIMER, state.number())
                    .row(group, key, new Bytes(name, key.end(), name.length))
                    .keyWithin(Channel.TIMER_KEY_BYTES_MAX)
                    .timestamp(timestamp);
        } else {
            channel.begin(Command.MAP_PUT, state.number()).row(group, Bytes.EMPTY, Bytes.EMPTY);
            channel.count(1).mapKey(new Bytes(name, groupBytes, name.length)).field(Bytes.EMPTY);
        }
        channel.commit();
    }

    /** The bytes of the next object in {@code array}, which is being read. */
    private Bytes take(byte[] array, TypeSerializer<?> serializer, boolean lengthFollows) throws IOException {
        int start = in.getPosition();
        serializer.deserialize(in);
        Bytes bytes = new Bytes(array, start, in.getPosition());
        if (lengthFollows) {
            CompositeKeySerializationUtils.readVariableIntBytes(in, bytes.length());
        }
        return bytes;
    }
}
