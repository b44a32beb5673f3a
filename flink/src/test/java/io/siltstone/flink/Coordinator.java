package io.siltstone.flink;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.DataInputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.RunnableFuture;
import java.util.stream.Stream;
import org.apache.flink.api.common.JobID;
import org.apache.flink.api.common.state.CheckpointListener;
import org.apache.flink.core.execution.RecoveryClaimMode;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.core.fs.CloseableRegistry;
import org.apache.flink.runtime.checkpoint.CheckpointOptions;
import org.apache.flink.runtime.checkpoint.CheckpointType;
import org.apache.flink.runtime.checkpoint.Checkpoints;
import org.apache.flink.runtime.checkpoint.OperatorState;
import org.apache.flink.runtime.checkpoint.OperatorSubtaskState;
import org.apache.flink.runtime.checkpoint.SavepointType;
import org.apache.flink.runtime.checkpoint.SnapshotType;
import org.apache.flink.runtime.checkpoint.metadata.CheckpointMetadata;
import org.apache.flink.runtime.jobgraph.OperatorID;
import org.apache.flink.runtime.state.CheckpointStorageLocation;
import org.apache.flink.runtime.state.CheckpointStorageWorkerView;
import org.apache.flink.runtime.state.CheckpointableKeyedStateBackend;
import org.apache.flink.runtime.state.IncrementalRemoteKeyedStateHandle;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.apache.flink.runtime.state.PlaceholderStreamStateHandle;
import org.apache.flink.runtime.state.SharedStateRegistry;
import org.apache.flink.runtime.state.SharedStateRegistryImpl;
import org.apache.flink.runtime.state.SnapshotResult;
import org.apache.flink.runtime.state.Snapshotable;
import org.apache.flink.runtime.state.StateUtil;
import org.apache.flink.runtime.state.filesystem.FileStateHandle;
import org.apache.flink.runtime.state.filesystem.FsCheckpointStorageAccess;
import org.apache.flink.runtime.state.filesystem.FsCheckpointStorageLocation;
import org.apache.flink.streaming.api.operators.StreamOperatorStateHandler;
import org.apache.flink.util.InstantiationUtil;
import org.apache.flink.util.function.ThrowingRunnable;

/**
 * Plays the JobManager of one job, with Flink's own registry, storage and metadata format. Nothing is inlined, so a
 * file that is deleted too early or never shows on disk.
 */
final class Coordinator {
    static final SnapshotType NATIVE = SavepointType.savepoint(SavepointFormatType.NATIVE);
    static final SnapshotType CANONICAL = SavepointType.savepoint(SavepointFormatType.CANONICAL);

    final Path directory;

    /** Completed checkpoints, oldest first. */
    final Deque<Snapshot> retained = new ArrayDeque<>();

    /** With one, which is Flink's default, files are deleted soonest. */
    int retainedMax = 1;

    /** Where subtasks write. */
    CheckpointStorageWorkerView workerView;

    private final Path savepoints;
    private final FsCheckpointStorageAccess storage;
    private final SharedStateRegistry registry = new SharedStateRegistryImpl();
    private long lastId;

    Coordinator(Slot slot) {
        try {
            directory = Files.createTempDirectory(slot.directory, "checkpoints");
            savepoints = slot.directory.resolve("savepoints");
            storage = new FsCheckpointStorageAccess(
                    new org.apache.flink.core.fs.Path(directory.toUri()), null, false, new JobID(), 0, 4096);
            storage.initializeBaseLocationsForCheckpoint();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        workerView = storage;
    }

    /** Runs the synchronous phase on each subtask. */
    Snapshot begin(SnapshotType type, Snapshotable<?>... subtasks) throws Exception {
        return new Snapshot(++lastId, type, List.of(subtasks));
    }

    /** Takes a snapshot, completes it and tells the subtasks. */
    Snapshot take(SnapshotType type, Snapshotable<?>... subtasks) throws Exception {
        return begin(type, subtasks).upload().complete().confirm();
    }

    Snapshot checkpoint(Snapshotable<?>... subtasks) throws Exception {
        return take(CheckpointType.CHECKPOINT, subtasks);
    }

    /** Starts this job from another's snapshot. Only a claimed one is registered, and deleted in due course. */
    List<KeyedStateHandle> startFrom(Snapshot origin, RecoveryClaimMode mode) throws Exception {
        lastId = origin.id;
        if (mode == RecoveryClaimMode.CLAIM) {
            Snapshot claimed = new Snapshot(origin);
            claimed.acknowledged.forEach(handle -> handle.registerSharedStates(registry, origin.id));
            retained.add(claimed);
        }
        return origin.handles();
    }

    /** Fails unless the files on disk are exactly those of the retained checkpoints. */
    void assertNoFileLeaked() throws IOException {
        Set<Path> needed = new HashSet<>();
        for (Snapshot checkpoint : retained) {
            needed.addAll(checkpoint.files());
            needed.add(checkpoint.path().resolve("_metadata"));
        }
        try (Stream<Path> found = Files.walk(directory)) {
            assertThat(found.filter(Files::isRegularFile)).containsExactlyInAnyOrderElementsOf(needed);
        }
    }

    /** Reads a snapshot's handles from its metadata file, as a restarted JobManager does. */
    static List<KeyedStateHandle> load(Path snapshot) throws IOException {
        try (var in = new DataInputStream(Files.newInputStream(snapshot.resolve("_metadata")))) {
            return Checkpoints.loadCheckpointMetadata(in, Coordinator.class.getClassLoader(), snapshot.toString())
                    .getOperatorStates().stream()
                    .flatMap(operator -> operator.getStates().stream())
                    .flatMap(subtask -> subtask.getManagedKeyedState().stream())
                    .toList();
        }
    }

    /** One checkpoint or savepoint. A test takes it through its phases in any order that Flink could. */
    final class Snapshot {
        final long id;
        final List<SnapshotResult<KeyedStateHandle>> results = new ArrayList<>();

        private final SnapshotType type;
        private final List<Snapshotable<?>> subtasks;
        private final CheckpointStorageLocation location;
        private final HookedStreams streams;
        private final List<RunnableFuture<SnapshotResult<KeyedStateHandle>>> uploads = new ArrayList<>();
        private final List<KeyedStateHandle> acknowledged = new ArrayList<>();

        private Snapshot(long id, SnapshotType type, List<Snapshotable<?>> subtasks) throws Exception {
            this.id = id;
            this.type = type;
            this.subtasks = subtasks;
            location = type.isSavepoint()
                    ? storage.initializeLocationForSavepoint(id, savepoints.toUri().toString())
                    : storage.initializeLocationForCheckpoint(id);
            streams = new HookedStreams(
                    workerView.resolveCheckpointStorageLocation(id, location.getLocationReference()));
            for (Snapshotable<?> subtask : subtasks) {
                uploads.add(start(subtask));
            }
        }

        private Snapshot(Snapshot claimed) throws IOException {
            id = claimed.id;
            type = claimed.type;
            subtasks = List.of();
            location = claimed.location;
            streams = claimed.streams;
            acknowledged.addAll(claimed.handles());
        }

        /** Runs the action just before the upload's given call to storage, counted from zero. */
        Snapshot atCall(int call, ThrowingRunnable<IOException> action) {
            streams.atCall(call, action);
            return this;
        }

        /** Runs the asynchronous phase to its end. It has its own thread, because cancelling interrupts that. */
        Snapshot upload() throws Exception {
            for (var upload : uploads) {
                Thread thread = new Thread(upload);
                thread.start();
                thread.join();
                results.add(upload.get());
            }
            return this;
        }

        void cancel() {
            uploads.forEach(upload -> upload.cancel(true));
        }

        Snapshot acknowledge() throws Exception {
            for (var result : results.subList(acknowledged.size(), results.size())) {
                // The JobManager gets a copy, in which the registry replaces the placeholders.
                KeyedStateHandle handle = InstantiationUtil.clone(result.getJobManagerOwnedSnapshot());
                if (!type.isSavepoint()) {
                    handle.registerSharedStates(registry, id);
                }
                acknowledged.add(handle);
            }
            return this;
        }

        /** Writes the metadata and discards what this checkpoint subsumes. The subtasks do not hear of it. */
        Snapshot complete() throws Exception {
            acknowledge();
            var operator = new OperatorState(null, null, new OperatorID(), subtasks.size(), Short.MAX_VALUE);
            for (int i = 0; i < acknowledged.size(); i++) {
                operator.putState(i, OperatorSubtaskState.builder().setManagedKeyedState(acknowledged.get(i)).build());
            }
            try (var out = location.createMetadataOutputStream()) {
                Checkpoints.storeCheckpointMetadata(new CheckpointMetadata(id, List.of(operator), List.of()), out);
                out.closeAndFinalizeCheckpoint();
            }
            if (!type.isSavepoint()) {
                retained.add(this);
                if (retained.size() > retainedMax) {
                    retained.remove().discard();
                }
                registry.unregisterUnusedState(retained.element().id);
            }
            return this;
        }

        Snapshot confirm() throws Exception {
            for (Snapshotable<?> subtask : subtasks) {
                ((CheckpointListener) subtask).notifyCheckpointComplete(id);
            }
            return this;
        }

        /** Gives up, in whatever phase. The subtasks do not hear of it. */
        Snapshot abort() throws Exception {
            cancel();
            for (var unsent : results.subList(acknowledged.size(), results.size())) {
                unsent.discardState();
            }
            discard();
            return this;
        }

        void announceAbort() throws Exception {
            for (Snapshotable<?> subtask : subtasks) {
                ((CheckpointListener) subtask).notifyCheckpointAborted(id);
            }
        }

        Path path() {
            return Path.of(((FsCheckpointStorageLocation) location).getCheckpointDirectory().getPath());
        }

        List<KeyedStateHandle> handles() throws IOException {
            return load(path());
        }

        /** The first subtask's handle, as it was sent. */
        IncrementalRemoteKeyedStateHandle sent() {
            return (IncrementalRemoteKeyedStateHandle) results.get(0).getJobManagerOwnedSnapshot();
        }

        List<PlaceholderStreamStateHandle> placeholders() {
            return sent().streamSubHandles()
                    .filter(PlaceholderStreamStateHandle.class::isInstance)
                    .map(PlaceholderStreamStateHandle.class::cast)
                    .toList();
        }

        /** Every file that a restore reads. */
        List<Path> files() throws IOException {
            return handles().stream()
                    .flatMap(handle -> ((IncrementalRemoteKeyedStateHandle) handle).streamSubHandles())
                    .map(stream -> Path.of(((FileStateHandle) stream).getFilePath().getPath()))
                    .toList();
        }

        private void discard() throws Exception {
            StateUtil.bestEffortDiscardAllStateObjects(acknowledged);
            // Flink keeps a claimed savepoint's directory while later checkpoints share its files.
            if (!type.isSavepoint()) {
                location.disposeOnFailure();
            }
        }

        @SuppressWarnings("unchecked")
        private RunnableFuture<SnapshotResult<KeyedStateHandle>> start(Snapshotable<?> subtask) throws Exception {
            var options = new CheckpointOptions(type, location.getLocationReference());
            if (type.equals(CANONICAL)) {
                var backend = (CheckpointableKeyedStateBackend<?>) subtask;
                return StreamOperatorStateHandler.prepareCanonicalSavepoint(backend, new CloseableRegistry())
                        .snapshot(id, 0, streams, options);
            }
            return ((Snapshotable<SnapshotResult<KeyedStateHandle>>) subtask).snapshot(id, 0, streams, options);
        }
    }
}
