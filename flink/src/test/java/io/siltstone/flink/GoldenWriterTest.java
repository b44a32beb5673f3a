package io.siltstone.flink;

import static io.siltstone.flink.GoldenHistory.KEY_GROUPS;
import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.assertj.core.api.Assertions.assertThat;

import io.siltstone.flink.GoldenHistory.Kind;
import io.siltstone.flink.GoldenHistory.Table;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import org.apache.flink.runtime.checkpoint.Checkpoints;
import org.apache.flink.runtime.checkpoint.OperatorState;
import org.apache.flink.runtime.checkpoint.OperatorSubtaskState;
import org.apache.flink.runtime.checkpoint.metadata.CheckpointMetadata;
import org.apache.flink.runtime.jobgraph.OperatorID;
import org.apache.flink.runtime.state.IncrementalKeyedStateHandle.HandleAndLocalPath;
import org.apache.flink.runtime.state.IncrementalRemoteKeyedStateHandle;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.runtime.state.StreamStateHandle;
import org.apache.flink.runtime.state.filesystem.FileStateHandle;
import org.apache.flink.runtime.state.filesystem.RelativeFileStateHandle;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIfSystemProperty;

/**
 * Writes fixtures for {@link GoldenTest} in the current format, to a directory that must not exist yet:
 *
 * <pre>mvn -f flink test -Dtest=GoldenWriterTest -Dsiltstone.golden.write=src/test/resources/golden/format-N</pre>
 */
@EnabledIfSystemProperty(named = GoldenWriterTest.PROPERTY, matches = ".+")
class GoldenWriterTest {
    static final String PROPERTY = "siltstone.golden.write";

    /** Enough for a dictionary in each bulky state. */
    private static final int BUDGET_BYTES = 2 << 20;

    private static final Pattern DICTIONARY_MAGIC = Pattern.compile("\\x37\\xa4\\x30\\xec");

    @AutoClose
    private final Slot slot = new Slot(false, 2L * BUDGET_BYTES);

    private final Coordinator job = new Coordinator(slot);

    @Test
    void write() throws Exception {
        Path target = Path.of(System.getProperty(PROPERTY));
        assertThat(target).as("fixtures are never overwritten").doesNotExist();

        slot.environment.getExecutionConfig().setUseSnapshotCompression(true);
        slot.nowMs = GoldenHistory.timeMs(0);
        var backend = slot.open(Slot.SILTSTONE, KEY_GROUPS, KeyGroupRange.of(0, KEY_GROUPS - 1), List.of());
        var operator = new GoldenOperator(backend);
        operator.play(0);
        // A merge compresses values only while the store's files are larger than its budget.
        operator.ballast().update("b".repeat(BUDGET_BYTES));
        job.checkpoint(backend);
        operator.ballast().update(GoldenHistory.BALLAST);
        ((SiltstoneKeyedStateBackend<?>) backend).compact();
        var checkpoint = job.checkpoint(backend);
        for (int round = 1; round < GoldenHistory.ROUNDS; round++) {
            slot.nowMs = GoldenHistory.timeMs(round);
            for (Table table : GoldenHistory.TABLES) {
                if (table.kind() == Kind.TIMERS) {
                    operator.fire(table, GoldenHistory.FIRED_UNTIL_MS);
                }
            }
            operator.play(round);
            checkpoint = job.checkpoint(backend);
        }
        var nativeSavepoint = job.take(Coordinator.NATIVE, backend);
        var canonicalSavepoint = job.take(Coordinator.CANONICAL, backend);

        // Compaction in the background could have merged away what the fixtures are to show.
        assertThat(checkpoint.placeholders()).as("files of earlier checkpoints").isNotEmpty();
        assertThat(slot.gauge("runs")).as("runs").isEqualTo(GoldenHistory.ROUNDS);
        assertThat(dictionaries()).as("dictionaries")
                .isEqualTo(GoldenHistory.TABLES.stream().filter(Table::isBulky).count());

        Files.createDirectories(target);
        copyCheckpoint(checkpoint, target.resolve("checkpoint"));
        copySavepoint(nativeSavepoint, target.resolve("native-savepoint"));
        copySavepoint(canonicalSavepoint, target.resolve("canonical-savepoint"));
    }

    private long dictionaries() throws IOException {
        long count = 0;
        try (var files = Files.walk(slot.directory)) {
            for (Path file : files.filter(path -> path.toString().endsWith(".sst")).toList()) {
                count += DICTIONARY_MAGIC.matcher(Files.readString(file, ISO_8859_1)).results().count();
            }
        }
        return count;
    }

    private static void copySavepoint(Coordinator.Snapshot savepoint, Path target) throws IOException {
        Files.createDirectory(target);
        try (var files = Files.list(savepoint.path())) {
            for (Path file : files.toList()) {
                Files.copy(file, target.resolve(file.getFileName()));
            }
        }
    }

    /**
     * Flink names shared files by absolute paths, so its {@code _metadata} is written again with relative ones. The
     * backend's own files are copied as they are.
     */
    private static void copyCheckpoint(Coordinator.Snapshot checkpoint, Path target) throws IOException {
        Files.createDirectory(target);
        var handle = (IncrementalRemoteKeyedStateHandle) checkpoint.handles().get(0);
        List<HandleAndLocalPath> shared = new ArrayList<>();
        for (HandleAndLocalPath file : handle.getSharedState()) {
            shared.add(HandleAndLocalPath.of(copy(file.getHandle(), target), file.getLocalPath()));
        }
        var moved = new IncrementalRemoteKeyedStateHandle(
                handle.getBackendIdentifier(), handle.getKeyGroupRange(), checkpoint.id, shared,
                handle.getPrivateState(), copy(handle.getMetaDataStateHandle(), target), handle.getCheckpointedSize());
        var operator = new OperatorState(null, null, new OperatorID(), 1, KEY_GROUPS);
        operator.putState(0, OperatorSubtaskState.builder().setManagedKeyedState(moved).build());
        try (var out = Files.newOutputStream(target.resolve("_metadata"))) {
            Checkpoints.storeCheckpointMetadata(
                    new CheckpointMetadata(checkpoint.id, List.of(operator), List.of()), out);
        }
    }

    private static StreamStateHandle copy(StreamStateHandle handle, Path directory) throws IOException {
        var source = ((FileStateHandle) handle).getFilePath();
        Path copy = Files.copy(Path.of(source.getPath()), directory.resolve(source.getName()));
        return new RelativeFileStateHandle(
                new org.apache.flink.core.fs.Path(copy.toUri()), source.getName(), handle.getStateSize());
    }
}
