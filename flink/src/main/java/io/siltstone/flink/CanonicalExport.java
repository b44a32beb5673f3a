package io.siltstone.flink;

import io.siltstone.flink.StoredState.Kind;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.List;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.core.memory.DataOutputSerializer;
import org.apache.flink.runtime.state.FullSnapshotResources;
import org.apache.flink.runtime.state.InternalKeyContext;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.runtime.state.KeyValueStateIterator;
import org.apache.flink.runtime.state.StreamCompressionDecorator;
import org.apache.flink.runtime.state.metainfo.StateMetaInfoSnapshot;

/** A snapshot as the source of a canonical savepoint, which Flink writes on another thread. */
final class CanonicalExport<K> implements FullSnapshotResources<K> {
    private final List<StateMetaInfoSnapshot> metas;
    private final List<StoredState> states;
    private final List<CanonicalEncoder> encoders;
    private final TypeSerializer<K> keySerializer;
    private final KeyGroupRange keyGroups;
    private final StreamCompressionDecorator compression;
    private final Handle snapshot;

    CanonicalExport(
            Catalog catalog,
            TypeSerializer<K> keySerializer,
            InternalKeyContext<K> keyContext,
            StreamCompressionDecorator compression,
            Handle snapshot) {
        this.metas = catalog.snapshot();
        this.states = List.copyOf(catalog.all());
        this.encoders = states.stream()
                .map(state -> new CanonicalEncoder(state, keySerializer, keyContext.getNumberOfKeyGroups()))
                .toList();
        this.keySerializer = keySerializer.duplicate();
        this.keyGroups = keyContext.getKeyGroupRange();
        this.compression = compression;
        this.snapshot = snapshot;
    }

    @Override
    public KeyValueStateIterator createKVStateIterator() throws IOException {
        Entries entries = new Entries(ExportedItem.all(snapshot, states));
        try {
            entries.next();
            return entries;
        } catch (IOException | RuntimeException e) {
            entries.close();
            throw e;
        }
    }

    @Override
    public List<StateMetaInfoSnapshot> getMetaInfoSnapshots() {
        return metas;
    }

    @Override
    public KeyGroupRange getKeyGroupRange() {
        return keyGroups;
    }

    @Override
    public TypeSerializer<K> getKeySerializer() {
        return keySerializer;
    }

    @Override
    public StreamCompressionDecorator getStreamCompressionDecorator() {
        return compression;
    }

    @Override
    public void release() {
        snapshot.close();
    }

    private final class Entries implements KeyValueStateIterator {
        private final Batches items;
        private final DataOutputSerializer out = new DataOutputSerializer(256);
        /** The item after those of the current entry, if it has been read. */
        private ExportedItem ahead;
        private byte[] key;
        private byte[] value;
        private int group = -1;
        private int state = -1;
        private boolean isNewGroup;
        private boolean isNewState;

        Entries(Batches items) {
            this.items = items;
        }

        private ExportedItem peek() {
            ByteBuffer batch = ahead == null ? items.next() : null;
            if (batch != null) {
                ahead = ExportedItem.read(batch);
            }
            return ahead;
        }

        @Override
        public void next() throws IOException {
            for (value = null; value == null && peek() != null; ) {
                ExportedItem first = peek();
                CanonicalEncoder encoder = encoders.get(first.state());
                boolean isList = states.get(first.state()).kind() == Kind.LIST;
                boolean kept = false;
                out.clear();
                do {
                    kept |= encoder.appendValue(ahead.value(), kept, out);
                    ahead = null;
                } while (isList && peek() != null && !ahead.startsRow());
                if (kept) {
                    value = out.getCopyOfBuffer();
                    key = encoder.key(first, out);
                    isNewGroup = first.group() != group;
                    isNewState = isNewGroup || first.state() != state;
                    group = first.group();
                    state = first.state();
                }
            }
        }

        @Override
        public boolean isValid() {
            return value != null;
        }

        @Override
        public byte[] key() {
            return key;
        }

        @Override
        public byte[] value() {
            return value;
        }

        @Override
        public int keyGroup() {
            return group;
        }

        @Override
        public int kvStateId() {
            return state;
        }

        @Override
        public boolean isNewKeyGroup() {
            return isNewGroup;
        }

        @Override
        public boolean isNewKeyValueState() {
            return isNewState;
        }

        @Override
        public void close() {
            items.close();
        }
    }
}
