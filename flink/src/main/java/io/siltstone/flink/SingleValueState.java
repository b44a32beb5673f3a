package io.siltstone.flink;

import java.io.IOException;
import org.apache.flink.core.memory.DataInputDeserializer;

/** A state whose row is one value. */
abstract class SingleValueState<K, N, V> extends AbstractState<K, N, V> {
    SingleValueState(Access<K, N, V> access) {
        super(access);
    }

    final V read(N at) throws IOException {
        DataInputDeserializer reply = access.begin(Command.GET, at).ask();
        return reply == null ? null : access.valueSerializer().deserialize(reply);
    }

    /** Null clears the row. */
    final void write(N at, V value) throws IOException {
        if (value == null) {
            access.begin(Command.CLEAR, at).commit();
        } else {
            access.begin(Command.PUT, at).field(value, access.valueSerializer()).commit();
        }
    }

    @Override
    final byte[] serialized(Access<K, N, V> query, N queried) throws IOException {
        return query.begin(Command.GET, queried).askForCopy();
    }
}
