package io.siltstone.flink;

import io.siltstone.flink.UploadLedger.Attempt;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.flink.runtime.state.AsyncSnapshotCallable;
import org.apache.flink.runtime.state.CheckpointStateOutputStream;
import org.apache.flink.runtime.state.CheckpointStreamFactory;
import org.apache.flink.runtime.state.CheckpointedStateScope;
import org.apache.flink.runtime.state.DirectoryStateHandle;
import org.apache.flink.runtime.state.IncrementalKeyedStateHandle.HandleAndLocalPath;
import org.apache.flink.runtime.state.IncrementalLocalKeyedStateHandle;
import org.apache.flink.runtime.state.IncrementalRemoteKeyedStateHandle;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.runtime.state.KeyedBackendSerializationProxy;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.apache.flink.runtime.state.LocalRecoveryConfig;
import org.apache.flink.runtime.state.SnapshotResult;
import org.apache.flink.runtime.state.StateObject;
import org.apache.flink.runtime.state.StateUtil;
import org.apache.flink.runtime.state.StreamStateHandle;
import org.apache.flink.runtime.state.filesystem.FileStateHandle;
import org.apache.flink.util.FileUtils;
import org.apache.flink.util.function.ThrowingConsumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The asynchronous phase of one checkpoint or native savepoint. If it fails, it deletes what it has written. */
final class Checkpoint extends AsyncSnapshotCallable<SnapshotResult<KeyedStateHandle>> {
    private static final Logger LOG = LoggerFactory.getLogger(Checkpoint.class);

    /** What is the same for all checkpoints of a backend. */
    record Source(
            UUID backend,
            KeyGroupRange keyGroups,
            Path directory,
            LocalRecoveryConfig local,
            UploadLedger ledger,
            Transfers transfers) {}

    private final Source source;
    private final long id;
    private final Attempt attempt;
    /** If not, its files are its own, and go when it does. */
    private final boolean shares;
    private final Handle snapshot;
    private final KeyedBackendSerializationProxy<?> serializers;
    private final CheckpointStreamFactory streams;
    private final Map<String, Upload> uploaded = new ConcurrentHashMap<>();
    private final Queue<StateObject> written = new ConcurrentLinkedQueue<>();
    private volatile boolean succeeded;

    Checkpoint(
            Source source,
            long id,
            Attempt attempt,
            boolean shares,
            Handle snapshot,
            KeyedBackendSerializationProxy<?> serializers,
            CheckpointStreamFactory streams) {
        this.source = source;
        this.id = id;
        this.attempt = attempt;
        this.shares = shares;
        this.snapshot = snapshot;
        this.serializers = serializers;
        this.streams = streams;
    }

    @Override
    protected SnapshotResult<KeyedStateHandle> callInternal() throws Exception {
        UploadLedger ledger = source.ledger();
        List<String> names = List.of(Native.settle(snapshot.id(), ledger.reusable(attempt).toArray(String[]::new)));
        Set<String> reusable = ledger.reusable(attempt);
        source.transfers().each(names.stream().filter(name -> !reusable.contains(name)).toList(), this::upload);
        Map<String, Upload> files = ledger.seal(attempt, names, uploaded);

        List<HandleAndLocalPath> listed = new ArrayList<>();
        List<StreamStateHandle> reused = new ArrayList<>();
        files.forEach((name, file) -> {
            Upload own = uploaded.get(name);
            StreamStateHandle handle = file == own ? file.handle() : file.placeholder();
            listed.add(HandleAndLocalPath.of(handle, name));
            if (file != own) {
                reused.add(handle);
                if (own != null && written.remove(own.handle())) {
                    StateUtil.discardStateObjectQuietly(own.handle());
                }
            }
        });
        byte[] metadata = Metadata.of(serializers, Native.manifest(snapshot.id()), files).toBytes();
        StreamStateHandle metadataHandle = write(CheckpointedStateScope.EXCLUSIVE, out -> out.write(metadata));
        long newBytes = written.stream().mapToLong(StateObject::getStateSize).sum();
        KeyedStateHandle remote = new IncrementalRemoteKeyedStateHandle(source.backend(), source.keyGroups(), id,
                shares ? listed : new ArrayList<>(), shares ? new ArrayList<>() : listed, metadataHandle, newBytes);
        KeyedStateHandle local = keepLocally(names, metadata, shares ? listed : List.of());
        streams.reusePreviousStateHandle(reused);
        if (snapshotCloseableRegistry.isClosed()) {
            throw new CancellationException("Checkpoint " + id + " was cancelled.");
        }
        succeeded = true;
        LOG.debug("Checkpoint {} of {} uploaded {} bytes, and reused {} of its {} files.",
                id, source.directory(), newBytes, reused.size(), names.size());
        return local == null ? SnapshotResult.of(remote) : SnapshotResult.withLocalState(remote, local);
    }

    private void upload(String name) throws IOException {
        AtomicReference<byte[]> record = new AtomicReference<>();
        StreamStateHandle handle = write(shares ? CheckpointedStateScope.SHARED : CheckpointedStateScope.EXCLUSIVE,
                out -> record.set(Native.pack(snapshot.id(), name, out)));
        uploaded.put(name, new Upload(handle, record.get()));
    }

    private StreamStateHandle write(CheckpointedStateScope scope, ThrowingConsumer<OutputStream, IOException> content)
            throws IOException {
        // Closing a stream that has not given its handle deletes its file.
        try (CheckpointStateOutputStream out = streams.createCheckpointStateOutputStream(scope)) {
            snapshotCloseableRegistry.registerCloseable(out);
            content.accept(out);
            if (!snapshotCloseableRegistry.unregisterCloseable(out)) {
                throw new IOException("Checkpoint " + id + " was cancelled.");
            }
            StreamStateHandle handle = out.closeAndGetHandle();
            written.add(handle);
            return handle;
        }
    }

    /** Returns null if there is no local copy, which never fails a checkpoint. */
    private KeyedStateHandle keepLocally(List<String> names, byte[] metadata, List<HandleAndLocalPath> shared) {
        if (!source.local().isLocalBackupEnabled() || !Native.isWhole(snapshot.id())) {
            return null;
        }
        // Chained operators share the checkpoint's directory.
        Path directory = source.local().getLocalStateDirectoryProvider().orElseThrow()
                .subtaskSpecificCheckpointDirectory(id).toPath().resolve(source.backend().toString());
        try {
            LocalCopies.link(names, source.directory(), directory);
            Path file = Files.write(directory.resolve("metadata"), metadata);
            KeyedStateHandle handle = new IncrementalLocalKeyedStateHandle(
                    source.backend(), id, DirectoryStateHandle.forPathWithSize(directory), source.keyGroups(),
                    new FileStateHandle(new org.apache.flink.core.fs.Path(file.toUri()), metadata.length), shared);
            written.add(handle);
            return handle;
        } catch (IOException e) {
            LOG.warn("Checkpoint {} has no copy for local recovery.", id, e);
            FileUtils.deleteDirectoryQuietly(directory.toFile());
            return null;
        }
    }

    @Override
    protected void cleanupProvidedResources() {
        snapshot.close();
        if (!succeeded) {
            source.ledger().abort(id);
            written.forEach(StateUtil::discardStateObjectQuietly);
        }
    }
}
