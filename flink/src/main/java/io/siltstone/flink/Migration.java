package io.siltstone.flink;

import io.siltstone.flink.StoredState.Kind;
import io.siltstone.flink.StoredState.Layout;
import java.io.IOException;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.core.fs.CloseableRegistry;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.core.memory.DataOutputSerializer;
import org.apache.flink.runtime.state.RegisteredKeyValueStateBackendMetaInfo;
import org.apache.flink.runtime.state.ttl.TtlAwareSerializer;
import org.apache.flink.runtime.state.ttl.TtlTimeProvider;
import org.apache.flink.runtime.state.ttl.TtlValue;
import org.apache.flink.util.StateMigrationException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Rewrites a state for a new serializer, which may also switch its TTL on or off. */
record Migration(Store store, TtlTimeProvider clock, CloseableRegistry cancellation) {
    private static final Logger LOG = LoggerFactory.getLogger(Migration.class);

    void run(StoredState old, RegisteredKeyValueStateBackendMetaInfo<?, ?> meta) throws StateMigrationException {
        LOG.info("Migrating state \"{}\" to a new serializer.", meta.getName());
        Kind kind = old.kind();
        Native.Converter converter = converter(
                kind,
                ttlAware(kind.itemSerializer(old.keyValueMeta().getStateSerializer())),
                ttlAware(kind.itemSerializer(meta.getStateSerializer())));
        try {
            Native.migrate(store.id(), meta.getName(), kind.ordinal(), Layout.of(meta).ordinal(), converter);
        } catch (IOException | RuntimeException e) {
            throw new StateMigrationException("State \"" + meta.getName() + "\" cannot be migrated: " + e, e);
        }
    }

    @SuppressWarnings("unchecked")
    private static TtlAwareSerializer<Object, ?> ttlAware(TypeSerializer<?> serializer) {
        return (TtlAwareSerializer<Object, ?>) TtlAwareSerializer.wrapTtlAwareSerializer(serializer);
    }

    private Native.Converter converter(
            Kind kind, TtlAwareSerializer<Object, ?> from, TtlAwareSerializer<Object, ?> to) {
        DataInputDeserializer in = new DataInputDeserializer();
        DataOutputSerializer out = new DataOutputSerializer(256);
        return item -> {
            if (cancellation.isClosed()) {
                throw new IOException("the task was cancelled");
            }
            boolean wasNull = kind == Kind.MAP && Bytes.of(item).isNullMapValue();
            in.setBuffer(item);
            out.clear();
            Object value = wasNull ? null : from.deserialize(in);
            Object unwrapped = value instanceof TtlValue<?> stamped ? stamped.getUserValue() : value;
            // With a TTL, it is the user's serializer that stands for null.
            boolean isNull = kind == Kind.MAP && unwrapped == null && !to.isTtlEnabled();
            if (!isNull) {
                to.migrateValueFromPriorSerializer(from, () -> value, out, clock);
            }
            if (kind == Kind.MAP) {
                out.writeBoolean(isNull);
            }
            return out.getCopyOfBuffer();
        };
    }
}
