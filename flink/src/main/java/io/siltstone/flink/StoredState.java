package io.siltstone.flink;

import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.common.typeutils.base.ListSerializer;
import org.apache.flink.api.common.typeutils.base.MapSerializer;
import org.apache.flink.runtime.state.RegisteredKeyValueStateBackendMetaInfo;
import org.apache.flink.runtime.state.RegisteredPriorityQueueStateBackendMetaInfo;
import org.apache.flink.runtime.state.RegisteredStateMetaInfoBase;
import org.apache.flink.runtime.state.StateSnapshotTransformer.StateSnapshotTransformFactory;
import org.apache.flink.runtime.state.metainfo.StateMetaInfoSnapshot;
import org.apache.flink.runtime.state.ttl.TtlAwareSerializer;
import org.apache.flink.streaming.api.operators.TimerSerializer;

/**
 * A state or a queue as the store knows it.
 *
 * @param restoredFrom null once it has been registered
 * @param number names it in commands
 * @param transformers what a canonical savepoint passes its items through
 */
record StoredState(
        RegisteredStateMetaInfoBase meta,
        StateMetaInfoSnapshot restoredFrom,
        Kind kind,
        Layout layout,
        int number,
        StateSnapshotTransformFactory<?> transformers) {
    /** What its rows hold. A queue is a map in each key group. */
    enum Kind {
        VALUE,
        LIST,
        MAP;

        static Kind of(RegisteredStateMetaInfoBase meta) {
            if (!(meta instanceof RegisteredKeyValueStateBackendMetaInfo<?, ?> state)) {
                return MAP;
            }
            return switch (state.getStateType()) {
                case LIST -> LIST;
                case MAP -> MAP;
                default -> VALUE;
            };
        }

        /** The serializer of one value, list element or map value. */
        TypeSerializer<?> itemSerializer(TypeSerializer<?> stateSerializer) {
            return switch (this) {
                case VALUE -> stateSerializer;
                case LIST -> ((ListSerializer<?>) stateSerializer).getElementSerializer();
                case MAP -> ((MapSerializer<?, ?>) stateSerializer).getValueSerializer();
            };
        }
    }

    /** What the store may assume of the bytes. */
    enum Layout {
        PLAIN,
        /** Each item starts with the timestamp of a TTL. */
        STAMPED,
        TIMERS;

        static Layout of(RegisteredStateMetaInfoBase meta) {
            if (meta instanceof RegisteredKeyValueStateBackendMetaInfo<?, ?> state) {
                TypeSerializer<?> items = Kind.of(meta).itemSerializer(state.getStateSerializer());
                return TtlAwareSerializer.isSerializerTtlEnabled(items) ? STAMPED : PLAIN;
            }
            var queue = (RegisteredPriorityQueueStateBackendMetaInfo<?>) meta;
            return queue.getElementSerializer() instanceof TimerSerializer ? TIMERS : PLAIN;
        }
    }

    /** A restored serializer may describe itself by today's schema, and not by that of the bytes that it reads. */
    StateMetaInfoSnapshot snapshot() {
        return restoredFrom == null ? meta.snapshot() : restoredFrom;
    }

    /** A copy to give new serializers to, so that after a failure this still describes what is stored. */
    StoredState upgradable() {
        return new StoredState(RegisteredKeyValueStateBackendMetaInfo.fromMetaInfoSnapshot(snapshot()),
                null, kind, layout, number, transformers);
    }

    boolean isQueue() {
        return meta instanceof RegisteredPriorityQueueStateBackendMetaInfo;
    }

    @SuppressWarnings("unchecked")
    <N, V> RegisteredKeyValueStateBackendMetaInfo<N, V> keyValueMeta() {
        return (RegisteredKeyValueStateBackendMetaInfo<N, V>) meta;
    }

    @SuppressWarnings("unchecked")
    <T> RegisteredPriorityQueueStateBackendMetaInfo<T> queueMeta() {
        return (RegisteredPriorityQueueStateBackendMetaInfo<T>) meta;
    }
}
