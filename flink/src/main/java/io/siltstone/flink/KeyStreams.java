package io.siltstone.flink;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Objects;
import java.util.function.BiFunction;
import java.util.stream.Stream;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.util.InstantiationUtil;

/** Lists the rows that states had at the moment of the call. The states can be changed meanwhile. */
record KeyStreams<K>(Store store, Channel channel, Catalog catalog, TypeSerializer<K> keySerializer) {
    <N> Stream<K> keys(List<String> names, N namespace) {
        List<StoredState> states = names.stream().map(catalog::keyValueState).filter(Objects::nonNull).toList();
        List<ByteBuffer> stored = states.stream().map(state -> stored(state, namespace)).distinct().toList();
        if (stored.size() > 1) {
            throw new SiltstoneException("The states " + names + " do not have the same kind of namespace.");
        }
        return states.isEmpty() ? Stream.empty() : rows(states, stored.get(0).array(), (key, bytes) -> key);
    }

    <N> Stream<Tuple2<K, N>> keysAndNamespaces(String name) {
        StoredState state = catalog.keyValueState(name);
        if (state == null) {
            return Stream.empty();
        }
        TypeSerializer<N> serializer = state.<N, Object>keyValueMeta().getNamespaceSerializer();
        DataInputDeserializer in = new DataInputDeserializer();
        boolean isVoid = Channel.isStoredEmpty(serializer);
        return rows(List.of(state), null, (key, namespace) ->
                Tuple2.of(key, isVoid ? serializer.createInstance() : namespace.deserialize(serializer, in)));
    }

    private static <N> ByteBuffer stored(StoredState state, N namespace) {
        TypeSerializer<N> serializer = state.<N, Object>keyValueMeta().getNamespaceSerializer();
        try {
            return ByteBuffer.wrap(Channel.isStoredEmpty(serializer)
                    ? new byte[0]
                    : InstantiationUtil.serializeToByteArray(serializer, namespace));
        } catch (IOException e) {
            throw new SiltstoneException("A namespace cannot be serialized.", e);
        }
    }

    private <T> Stream<T> rows(List<StoredState> states, byte[] namespace, BiFunction<K, Bytes, T> result) {
        channel.flush();
        int[] numbers = states.stream().mapToInt(StoredState::number).toArray();
        DataInputDeserializer in = new DataInputDeserializer();
        return new Batches(Native.keys(store.id(), numbers, namespace))
                .stream(row -> result.apply(Bytes.field(row).deserialize(keySerializer, in), Bytes.field(row)));
    }
}
