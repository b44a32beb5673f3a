package io.siltstone.flink;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.SequenceInputStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Map;
import java.util.TreeMap;
import java.util.zip.CRC32;
import org.apache.flink.api.common.typeutils.base.array.BytePrimitiveArraySerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.core.memory.DataOutputSerializer;
import org.apache.flink.runtime.state.IncrementalKeyedStateHandle.HandleAndLocalPath;
import org.apache.flink.runtime.state.KeyedBackendSerializationProxy;

/**
 * The metadata stream of a native checkpoint or savepoint. {@code sst-format.md} has its layout.
 *
 * @param serializerBytes Flink's description of the key serializer and the states
 * @param records for each file by name, what {@link Native#pack} returned
 */
record Metadata(byte[] serializerBytes, byte[] manifest, Map<String, byte[]> records) {
    private static final byte[] MAGIC = "SILT.FLK".getBytes(StandardCharsets.US_ASCII);
    private static final int VERSION = 1;
    private static final BytePrimitiveArraySerializer FIELD = BytePrimitiveArraySerializer.INSTANCE;

    static Metadata of(KeyedBackendSerializationProxy<?> serializers, byte[] manifest, Map<String, Upload> files)
            throws IOException {
        DataOutputSerializer out = new DataOutputSerializer(1024);
        serializers.write(out);
        Map<String, byte[]> records = new TreeMap<>();
        files.forEach((name, upload) -> records.put(name, upload.record()));
        return new Metadata(out.getCopyOfBuffer(), manifest, records);
    }

    byte[] toBytes() throws IOException {
        DataOutputSerializer out = new DataOutputSerializer(1024);
        out.write(MAGIC);
        out.writeInt(VERSION);
        FIELD.serialize(serializerBytes, out);
        FIELD.serialize(manifest, out);
        out.writeInt(records.size());
        for (Map.Entry<String, byte[]> file : records.entrySet()) {
            out.writeUTF(file.getKey());
            FIELD.serialize(file.getValue(), out);
        }
        out.writeInt(checksum(out.getSharedBuffer(), out.length()));
        return out.getCopyOfBuffer();
    }

    static Metadata read(InputStream source, String origin) throws IOException {
        if (!Arrays.equals(source.readNBytes(MAGIC.length), MAGIC)) {
            throw new IOException("the snapshot is in the native format of another state backend, such as RocksDB, or "
                    + "its metadata is damaged (" + origin + "). Take a canonical savepoint with the old backend "
                    + "(flink savepoint --type canonical), and start from that.");
        }
        byte[] bytes = new SequenceInputStream(new ByteArrayInputStream(MAGIC), source).readAllBytes();
        int end = bytes.length - Integer.BYTES;
        if (end < MAGIC.length + Integer.BYTES || checksum(bytes, end) != ByteBuffer.wrap(bytes).getInt(end)) {
            throw new IOException(origin + " is damaged: its checksum does not match");
        }
        DataInputDeserializer in = new DataInputDeserializer(bytes, MAGIC.length, end - MAGIC.length);
        int version = in.readInt();
        if (version != VERSION) {
            throw new IOException(origin + " has format version " + version + ", but this release of Siltstone reads "
                    + "version " + VERSION);
        }
        Metadata metadata = new Metadata(FIELD.deserialize(in), FIELD.deserialize(in), new TreeMap<>());
        for (int files = in.readInt(); files > 0; files--) {
            String name = in.readUTF();
            // Names become paths in the working directory.
            if (!name.matches("[\\w-]+\\.sst")) {
                throw new IOException(origin + " is damaged: it lists a file named " + name);
            }
            metadata.records.put(name, FIELD.deserialize(in));
        }
        return metadata;
    }

    private static int checksum(byte[] bytes, int length) {
        CRC32 crc = new CRC32();
        crc.update(bytes, 0, length);
        return (int) crc.getValue();
    }

    <K> KeyedBackendSerializationProxy<K> serializers(ClassLoader classLoader) throws IOException {
        KeyedBackendSerializationProxy<K> serializers = new KeyedBackendSerializationProxy<>(classLoader);
        serializers.read(new DataInputDeserializer(serializerBytes));
        return serializers;
    }

    Upload upload(HandleAndLocalPath file) throws IOException {
        byte[] record = records.get(file.getLocalPath());
        if (record == null) {
            throw new IOException("the snapshot lists a file " + file.getLocalPath() + " that its metadata does not");
        }
        return new Upload(file.getHandle(), record);
    }
}
