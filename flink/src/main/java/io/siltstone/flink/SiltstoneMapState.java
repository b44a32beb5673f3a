package io.siltstone.flink;

import java.io.IOException;
import java.util.Iterator;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.common.typeutils.base.MapSerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.queryablestate.client.state.serialization.KvStateSerializer;
import org.apache.flink.runtime.state.internal.InternalMapState;

final class SiltstoneMapState<K, N, UK, UV> extends AbstractState<K, N, Map<UK, UV>>
        implements InternalMapState<K, N, UK, UV> {
    private final TypeSerializer<UK> keySerializer;
    private final TypeSerializer<UV> valueSerializer;
    private final DataInputDeserializer in = new DataInputDeserializer();

    SiltstoneMapState(Access<K, N, Map<UK, UV>> access) {
        super(access);
        MapSerializer<UK, UV> serializer = (MapSerializer<UK, UV>) access.valueSerializer();
        this.keySerializer = serializer.getKeySerializer();
        this.valueSerializer = serializer.getValueSerializer();
    }

    @Override
    public UV get(UK key) throws IOException {
        Channel channel = begin(Command.MAP_GET).mapKey(key, keySerializer);
        DataInputDeserializer reply = channel.ask();
        return reply == null || channel.repliedNull() ? null : valueSerializer.deserialize(reply);
    }

    @Override
    public boolean contains(UK key) throws IOException {
        return begin(Command.MAP_CONTAINS).mapKey(key, keySerializer).ask() != null;
    }

    @Override
    public boolean isEmpty() throws IOException {
        return begin(Command.MAP_SCAN).count(0).field(Bytes.EMPTY).ask() == null;
    }

    @Override
    public void put(UK key, UV value) throws IOException {
        begin(Command.MAP_PUT).count(1).mapKey(key, keySerializer).mapValue(value, valueSerializer).commit();
    }

    @Override
    public void putAll(Map<UK, UV> map) throws IOException {
        if (map != null) {
            Channel channel = begin(Command.MAP_PUT).count(map.size());
            for (Map.Entry<UK, UV> entry : map.entrySet()) {
                channel.mapKey(entry.getKey(), keySerializer).mapValue(entry.getValue(), valueSerializer);
            }
            channel.commit();
        }
    }

    @Override
    public void remove(UK key) throws IOException {
        begin(Command.MAP_REMOVE).mapKey(key, keySerializer).commit();
    }

    @Override
    public Iterable<Map.Entry<UK, UV>> entries() throws IOException {
        return view(entry -> entry);
    }

    @Override
    public Iterable<UK> keys() throws IOException {
        return view(Entry::getKey);
    }

    @Override
    public Iterable<UV> values() throws IOException {
        return view(Entry::getValue);
    }

    @Override
    public Iterator<Map.Entry<UK, UV>> iterator() throws IOException {
        return entries().iterator();
    }

    private <T> Iterable<T> view(Function<Entry, T> part) throws IOException {
        byte[] row = begin(Command.MAP_SCAN).copyOfRow();
        return () -> new Cursor<>(new MapScan(access.channel(), access.state(), row), part);
    }

    @Override
    byte[] serialized(Access<K, N, Map<UK, UV>> query, N queried) throws IOException {
        SiltstoneMapState<K, N, UK, UV> state = new SiltstoneMapState<>(query);
        state.setCurrentNamespace(queried);
        Iterator<Map.Entry<UK, UV>> entries = state.iterator();
        return entries.hasNext()
                ? KvStateSerializer.serializeMap(() -> entries, state.keySerializer, state.valueSerializer)
                : null;
    }

    private final class Cursor<T> implements Iterator<T> {
        private final MapScan scan;
        private final Function<Entry, T> part;
        private Entry current;

        Cursor(MapScan scan, Function<Entry, T> part) {
            this.scan = scan;
            this.part = part;
        }

        @Override
        public boolean hasNext() {
            return scan.hasNext();
        }

        @Override
        public T next() {
            scan.advance();
            current = new Entry(scan);
            return part.apply(current);
        }

        @Override
        public void remove() {
            if (current == null || current.item == null) {
                throw new IllegalStateException("Each call of remove() must follow one of next().");
            }
            scan.begin(Command.MAP_REMOVE, channel -> channel.mapKey(current.keyBytes)).commit();
            current.item = null;
        }
    }

    /** Its key and value are deserialized when they are first asked for. */
    private final class Entry implements Map.Entry<UK, UV> {
        private final MapScan scan;
        private final Bytes keyBytes;
        /** Null once the entry is removed. */
        private Bytes item;
        private UK key;
        private UV value;
        private boolean hasValue;

        Entry(MapScan scan) {
            this.scan = scan;
            this.keyBytes = scan.key();
            this.item = scan.item();
        }

        @Override
        public UK getKey() {
            if (key == null) {
                key = keyBytes.deserialize(keySerializer, in);
            }
            return key;
        }

        @Override
        public UV getValue() {
            if (item != null && !hasValue) {
                value = item.isNullMapValue() ? null : item.deserialize(valueSerializer, in);
                hasValue = true;
            }
            return item == null ? null : value;
        }

        @Override
        public UV setValue(UV newValue) {
            if (item == null) {
                throw new IllegalStateException("The entry has been removed.");
            }
            UV old = getValue();
            scan.begin(Command.MAP_PUT, out -> out.count(1).mapKey(keyBytes).mapValue(newValue, valueSerializer))
                    .commit();
            value = newValue;
            return old;
        }

        @Override
        public boolean equals(Object other) {
            return other instanceof Map.Entry<?, ?> entry
                    && Objects.equals(getKey(), entry.getKey())
                    && Objects.equals(getValue(), entry.getValue());
        }

        @Override
        public int hashCode() {
            return Objects.hashCode(getKey()) ^ Objects.hashCode(getValue());
        }

        @Override
        public String toString() {
            return getKey() + "=" + getValue();
        }
    }
}
