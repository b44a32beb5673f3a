package io.siltstone.flink;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.typeutils.TypeSerializerSnapshot;
import org.apache.flink.core.fs.CloseableRegistry;
import org.apache.flink.core.fs.FSDataInputStream;
import org.apache.flink.runtime.checkpoint.filemerging.FileMergingSnapshotManager;
import org.apache.flink.runtime.metrics.MetricNames;
import org.apache.flink.runtime.state.IncrementalKeyedStateHandle;
import org.apache.flink.runtime.state.IncrementalKeyedStateHandle.HandleAndLocalPath;
import org.apache.flink.runtime.state.IncrementalLocalKeyedStateHandle;
import org.apache.flink.runtime.state.IncrementalRemoteKeyedStateHandle;
import org.apache.flink.runtime.state.KeyedBackendSerializationProxy;
import org.apache.flink.runtime.state.StateBackend.KeyedStateBackendParameters;
import org.apache.flink.runtime.state.StateSerializerProvider;
import org.apache.flink.runtime.state.StreamStateHandle;
import org.apache.flink.runtime.state.metainfo.StateMetaInfoSnapshot;
import org.apache.flink.util.StateMigrationException;
import org.apache.flink.util.function.BiFunctionWithException;

/** Opens a store from Siltstone's own checkpoints or savepoints: none, one, or several after a rescale. */
final class NativeRestore<K> {
    private final KeyedStateBackendParameters<K> parameters;
    private final Store store;
    private final Transfers transfers;
    private final List<StateMetaInfoSnapshot> states = new ArrayList<>();
    private final Map<String, Upload> remote = new HashMap<>();
    private final Map<String, Upload> reusable = new HashMap<>();

    NativeRestore(KeyedStateBackendParameters<K> parameters, Store store, Transfers transfers) {
        this.parameters = parameters;
        this.store = store;
        this.transfers = transfers;
    }

    /** Those of all parts, so a name may come several times. */
    List<StateMetaInfoSnapshot> states() {
        return states;
    }

    /** The files that the next checkpoint need not upload. Flink asks for a full one if the job does not own them. */
    Map<String, Upload> reusable() {
        return reusable;
    }

    void run(List<IncrementalKeyedStateHandle> handles, StateSerializerProvider<K> keySerializers) throws Exception {
        long opening = store.begin();
        List<byte[]> manifests = new ArrayList<>();
        for (IncrementalKeyedStateHandle handle : handles) {
            Metadata metadata = read(handle.getMetaDataStateHandle(), "the inlined metadata", Metadata::read);
            KeyedBackendSerializationProxy<K> serializers =
                    metadata.serializers(parameters.getEnv().getUserCodeClassLoader().asClassLoader());
            if (manifests.isEmpty()) {
                checkKeySerializer(keySerializers, serializers.getKeySerializerSnapshot());
            }
            states.addAll(serializers.getStateMetaInfoSnapshots());
            manifests.add(metadata.manifest());
            addFiles(handle, metadata);
        }
        long started = System.nanoTime();
        List<String> missing = List.of(Native.adopt(opening, manifests.toArray(byte[][]::new)));
        transfers.each(missing, name -> download(opening, name));
        if (!missing.isEmpty()) {
            report(MetricNames.DOWNLOAD_STATE_DURATION, started);
        }
        long downloaded = System.nanoTime();
        store.finish();
        if (!handles.isEmpty()) {
            report(MetricNames.RESTORE_STATE_DURATION, downloaded);
        }
    }

    private void report(String duration, long sinceNanos) {
        parameters.getCustomInitializationMetrics()
                .addMetric(duration, TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - sinceNanos));
    }

    private void checkKeySerializer(StateSerializerProvider<K> serializers, TypeSerializerSnapshot<K> stored)
            throws StateMigrationException {
        if (!Catalog.keepsBytes(serializers.setPreviousSerializerSnapshotForRestoredState(stored))) {
            throw new StateMigrationException("The new key serializer (" + parameters.getKeySerializer()
                    + ") must be compatible with the previous key serializer (" + stored.restoreSerializer() + ").");
        }
    }

    private void addFiles(IncrementalKeyedStateHandle handle, Metadata metadata) throws IOException {
        boolean rescaled = !handle.getKeyGroupRange().equals(parameters.getKeyGroupRange());
        for (HandleAndLocalPath file : handle.getSharedStateHandles()) {
            // Merged files belong to one subtask, which may delete them. The JobManager owns all others.
            if (!rescaled || !FileMergingSnapshotManager.isFileMergingHandle(file.getHandle())) {
                reusable.putIfAbsent(file.getLocalPath(), metadata.upload(file));
            }
        }
        if (handle instanceof IncrementalRemoteKeyedStateHandle files) {
            for (List<HandleAndLocalPath> list : List.of(files.getSharedState(), files.getPrivateState())) {
                for (HandleAndLocalPath file : list) {
                    remote.putIfAbsent(file.getLocalPath(), metadata.upload(file));
                }
            }
        } else {
            Path local = ((IncrementalLocalKeyedStateHandle) handle).getDirectoryStateHandle().getDirectory();
            LocalCopies.link(metadata.records().keySet(), local, store.directory());
        }
    }

    private void download(long opening, String name) throws IOException {
        Upload upload = remote.get(name);
        if (upload == null) {
            throw new IOException("file " + name + " is missing from the checkpoint, or damaged in its local copy");
        }
        read(upload.handle(), name, (source, origin) -> Native.unpack(opening, upload.record(), origin, source));
    }

    /** Errors name the handle's path, or {@code name} if it has none. */
    private <T> T read(
            StreamStateHandle handle,
            String name,
            BiFunctionWithException<FSDataInputStream, String, T, IOException> read)
            throws IOException {
        CloseableRegistry cancellation = parameters.getCancelStreamRegistry();
        try (FSDataInputStream source = handle.openInputStream()) {
            cancellation.registerCloseable(source);
            try {
                return read.apply(source, handle.maybeGetPath().map(Object::toString).orElse(name));
            } finally {
                cancellation.unregisterCloseable(source);
            }
        }
    }
}
