package io.siltstone.cluster;

import static io.siltstone.cluster.Checks.check;

import java.io.DataInputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;
import org.apache.flink.runtime.checkpoint.Checkpoints;
import org.apache.flink.runtime.checkpoint.metadata.CheckpointMetadata;
import org.apache.flink.runtime.state.IncrementalRemoteKeyedStateHandle;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.apache.flink.runtime.state.filesystem.FileStateHandle;

/** A completed checkpoint or native savepoint, with the files of keyed state that are too large to be inlined. */
record Snapshot(long id, Path directory, Set<Path> files) {
    /** Also checks that all keyed state is in incremental handles, and that every file is there in full. */
    static Snapshot read(Path directory) throws IOException {
        CheckpointMetadata metadata;
        try (DataInputStream in = new DataInputStream(Files.newInputStream(directory.resolve("_metadata")))) {
            metadata = Checkpoints.loadCheckpointMetadata(in, Snapshot.class.getClassLoader(), directory.toString());
        }
        List<FileStateHandle> handles = metadata.getOperatorStates().stream()
                .flatMap(operator -> operator.getStates().stream())
                .flatMap(subtask -> subtask.getManagedKeyedState().stream())
                .flatMap(Snapshot::fileHandles)
                .toList();
        Set<Path> files = new HashSet<>();
        for (FileStateHandle handle : handles) {
            Path file = Path.of(handle.getFilePath().getPath());
            check(Files.size(file) == handle.getStateSize(), "%s is not the size that %s says", file, directory);
            files.add(file);
        }
        check(!files.isEmpty(), "All the state of %s is inlined", directory);
        return new Snapshot(metadata.getCheckpointId(), directory, files);
    }

    private static Stream<FileStateHandle> fileHandles(KeyedStateHandle keyed) {
        check(keyed instanceof IncrementalRemoteKeyedStateHandle, "Not an incremental handle: %s", keyed);
        IncrementalRemoteKeyedStateHandle handle = (IncrementalRemoteKeyedStateHandle) keyed;
        return Stream.concat(handle.getSharedState().stream(), handle.getPrivateState().stream())
                .map(file -> file.getHandle())
                .filter(FileStateHandle.class::isInstance)
                .map(FileStateHandle.class::cast);
    }

    long filesSharedWith(Snapshot other) {
        return files.stream().filter(other.files::contains).count();
    }

    /** Makes the files unreadable to a restore, until {@link #reveal}. */
    void hide() throws IOException {
        for (Path file : files) {
            Files.move(file, hidden(file));
        }
    }

    void reveal() throws IOException {
        for (Path file : files) {
            Files.move(hidden(file), file);
        }
    }

    private static Path hidden(Path file) {
        return Path.of(file + ".hidden");
    }
}
