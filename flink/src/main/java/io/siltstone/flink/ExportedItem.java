package io.siltstone.flink;

import java.nio.ByteBuffer;
import java.util.List;

/** A record of {@link Native#export}. */
record ExportedItem(int state, int group, boolean startsRow, Bytes key, Bytes namespace, Bytes mapKey, Bytes value) {
    static Batches all(Handle snapshot, List<StoredState> states) {
        String[] names = states.stream().map(state -> state.meta().getName()).toArray(String[]::new);
        return new Batches(Native.export(snapshot.id(), names));
    }

    static ExportedItem read(ByteBuffer batch) {
        return new ExportedItem(batch.getInt(), batch.getShort(), batch.get() != 0,
                Bytes.field(batch), Bytes.field(batch), Bytes.field(batch), Bytes.field(batch));
    }
}
