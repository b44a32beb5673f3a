package io.siltstone.flink;

import io.siltstone.flink.StoredState.Kind;
import io.siltstone.flink.StoredState.Layout;
import java.io.IOException;
import java.util.Arrays;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.state.StateDescriptor;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.common.typeutils.TypeSerializerSchemaCompatibility;
import org.apache.flink.api.common.typeutils.TypeSerializerSnapshot;
import org.apache.flink.api.common.typeutils.base.MapSerializer;
import org.apache.flink.api.common.typeutils.base.MapSerializerSnapshot;
import org.apache.flink.core.memory.DataOutputSerializer;
import org.apache.flink.runtime.state.RegisteredKeyValueStateBackendMetaInfo;
import org.apache.flink.runtime.state.RegisteredPriorityQueueStateBackendMetaInfo;
import org.apache.flink.runtime.state.RegisteredStateMetaInfoBase;
import org.apache.flink.runtime.state.StateSnapshotTransformer.StateSnapshotTransformFactory;
import org.apache.flink.runtime.state.metainfo.StateMetaInfoSnapshot.CommonSerializerKeys;
import org.apache.flink.runtime.state.metainfo.StateMetaInfoSnapshot;
import org.apache.flink.util.StateMigrationException;

/** The states and queues of a backend, restored or registered, and the rules for changing their serializers. */
final class Catalog {
    private static final long NO_TTL = Long.MAX_VALUE;

    private final Map<String, StoredState> states = new LinkedHashMap<>();
    private final Store store;
    private final Channel channel;

    Catalog(Store store, Channel channel) {
        this.store = store;
        this.channel = channel;
    }

    Collection<StoredState> all() {
        return states.values();
    }

    /** Null if there is no such state, or it is a queue. */
    StoredState keyValueState(String name) {
        StoredState state = states.get(name);
        return state == null || state.isQueue() ? null : state;
    }

    List<StateMetaInfoSnapshot> snapshot() {
        return states.values().stream().map(StoredState::snapshot).toList();
    }

    /** Adds a state of a checkpoint or savepoint, unless an earlier part of that had it. Nothing in it expires yet. */
    StoredState restore(StateMetaInfoSnapshot snapshot) throws IOException, StateMigrationException {
        RegisteredStateMetaInfoBase meta = RegisteredKeyValueStateBackendMetaInfo.fromMetaInfoSnapshot(snapshot);
        StoredState known = states.get(meta.getName());
        if (known == null) {
            return put(meta, snapshot, NO_TTL, StateSnapshotTransformFactory.noTransform());
        }
        if (known.kind() != Kind.of(meta) || known.layout() != Layout.of(meta) || differ(known.snapshot(), snapshot)) {
            throw new StateMigrationException("the subtasks stored state \"" + meta.getName() + "\" with different "
                    + "serializers, since only some had migrated it; restore at the same parallelism, and rescale "
                    + "once all have used it");
        }
        return known;
    }

    @SuppressWarnings("unchecked")
    private static <V> boolean differ(StateMetaInfoSnapshot first, StateMetaInfoSnapshot second) throws IOException {
        var one = (TypeSerializerSnapshot<V>) first.getTypeSerializerSnapshot(CommonSerializerKeys.VALUE_SERIALIZER);
        var other = (TypeSerializerSnapshot<V>) second.getTypeSerializerSnapshot(CommonSerializerKeys.VALUE_SERIALIZER);
        return !Arrays.equals(bytesOf(one), bytesOf(other)) && !keepsBytes(one.resolveSchemaCompatibility(other));
    }

    private static byte[] bytesOf(TypeSerializerSnapshot<?> snapshot) throws IOException {
        DataOutputSerializer out = new DataOutputSerializer(256);
        TypeSerializerSnapshot.writeVersionedSnapshot(out, snapshot);
        return out.getCopyOfBuffer();
    }

    static boolean keepsBytes(TypeSerializerSchemaCompatibility<?> compatibility) {
        return compatibility.isCompatibleAsIs() || compatibility.isCompatibleWithReconfiguredSerializer();
    }

    /** With {@code provisional}, the state will be registered again, and nothing in it expires until then. */
    <N, V> StoredState register(
            StateDescriptor<?, V> descriptor,
            TypeSerializer<N> namespaceSerializer,
            StateSnapshotTransformFactory<?> transformers,
            boolean provisional,
            Migration migration)
            throws Exception {
        StoredState old = states.get(descriptor.getName());
        RegisteredKeyValueStateBackendMetaInfo<N, V> meta = old == null
                ? new RegisteredKeyValueStateBackendMetaInfo<>(
                        descriptor.getType(), descriptor.getName(), namespaceSerializer, descriptor.getSerializer())
                : upgrade(old, descriptor, namespaceSerializer, migration);
        StateTtlConfig ttl = descriptor.getTtlConfig();
        boolean expires = !provisional && ttl.isEnabled() && ttl.getCleanupStrategies().inRocksdbCompactFilter();
        return put(meta, null, expires ? ttl.getTimeToLive().toMillis() : NO_TTL, transformers);
    }

    private <N, V> RegisteredKeyValueStateBackendMetaInfo<N, V> upgrade(
            StoredState old,
            StateDescriptor<?, V> descriptor,
            TypeSerializer<N> namespaceSerializer,
            Migration migration)
            throws Exception {
        String name = descriptor.getName();
        if (old.isQueue()) {
            throw new StateMigrationException("State \"" + name + "\" is stored as a queue of timers.");
        }
        RegisteredKeyValueStateBackendMetaInfo<N, V> stored = old.keyValueMeta();
        RegisteredKeyValueStateBackendMetaInfo<N, V> meta = old.upgradable().keyValueMeta();
        if (!keepsBytes(meta.updateNamespaceSerializer(namespaceSerializer))) {
            throw incompatible("namespace", name, stored.getNamespaceSerializer(), namespaceSerializer);
        }
        meta.checkStateMetaInfo(descriptor);
        TypeSerializerSchemaCompatibility<V> compatibility = meta.updateStateSerializer(descriptor.getSerializer());
        if (compatibility.isIncompatible()) {
            throw incompatible("value", name, stored.getStateSerializer(), descriptor.getSerializer());
        }
        if (compatibility.isCompatibleAfterMigration()) {
            if (old.kind() == Kind.MAP) {
                checkMapKeys(name, meta.getPreviousStateSerializerSnapshot(), meta.getStateSerializer());
            }
            channel.flush();
            migration.run(old, meta);
        }
        return meta;
    }

    @SuppressWarnings("unchecked")
    private static <K> void checkMapKeys(String name, TypeSerializerSnapshot<?> oldMap, TypeSerializer<?> newMap)
            throws StateMigrationException {
        TypeSerializerSnapshot<K> oldKeys = ((MapSerializerSnapshot<K, ?>) oldMap).getKeySerializerSnapshot();
        TypeSerializer<K> newKeys = ((MapSerializer<K, ?>) newMap).getKeySerializer();
        if (!newKeys.snapshotConfiguration().resolveSchemaCompatibility(oldKeys).isCompatibleAsIs()) {
            throw incompatible("map key", name, oldKeys.restoreSerializer(), newKeys);
        }
    }

    <T> StoredState registerQueue(String name, TypeSerializer<T> serializer) throws StateMigrationException {
        StoredState old = states.get(name);
        var meta = new RegisteredPriorityQueueStateBackendMetaInfo<>(name, serializer);
        if (old != null) {
            if (!old.isQueue()) {
                throw new StateMigrationException("State \"" + name + "\" is not stored as a queue of timers.");
            }
            meta = old.upgradable().queueMeta();
            if (!keepsBytes(meta.updateElementSerializer(serializer))) {
                throw incompatible("timer", name, old.queueMeta().getElementSerializer(), serializer);
            }
        }
        return put(meta, null, NO_TTL, StateSnapshotTransformFactory.noTransform());
    }

    private static StateMigrationException incompatible(
            String part, String name, TypeSerializer<?> stored, TypeSerializer<?> wanted) {
        return new StateMigrationException("The new " + part + " serializer of state \"" + name + "\" (" + wanted
                + ") must be compatible with the one that it was stored with (" + stored + ").");
    }

    private StoredState put(
            RegisteredStateMetaInfoBase meta,
            StateMetaInfoSnapshot restoredFrom,
            long ttlMillis,
            StateSnapshotTransformFactory<?> transformers) {
        Kind kind = Kind.of(meta);
        Layout layout = Layout.of(meta);
        channel.flush();
        int number = Native.register(store.id(), meta.getName(), kind.ordinal(), layout.ordinal(), ttlMillis);
        StoredState state = new StoredState(meta, restoredFrom, kind, layout, number, transformers);
        states.put(meta.getName(), state);
        return state;
    }
}
