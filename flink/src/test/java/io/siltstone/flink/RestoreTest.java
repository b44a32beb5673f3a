package io.siltstone.flink;

import static io.siltstone.flink.Slot.SILTSTONE;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.stream.Stream;
import org.apache.flink.core.execution.RecoveryClaimMode;
import org.apache.flink.runtime.checkpoint.CheckpointType;
import org.apache.flink.runtime.checkpoint.SnapshotType;
import org.apache.flink.runtime.state.IncrementalLocalKeyedStateHandle;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.apache.flink.util.FileUtils;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** Starting from Siltstone's own snapshots, whoever owns them and wherever they are, and refusing any other. */
class RestoreTest {
    @AutoClose
    private final Slot slot = new Slot(true);

    private final Coordinator job = new Coordinator(slot);
    private Twins twins;
    private Map<String, Object> expected;

    @BeforeEach
    void fill() throws Exception {
        twins = new Twins(slot);
        expected = twins.run(1_000);
    }

    static List<SnapshotType> nativeTypes() {
        return List.of(CheckpointType.CHECKPOINT, Coordinator.NATIVE);
    }

    @ParameterizedTest
    @MethodSource("nativeTypes")
    void anUnclaimedSnapshotCanBeDeletedAfterTheFirstCheckpoint(SnapshotType type) throws Exception {
        var origin = job.take(type, twins.subject.backend);
        var next = new Coordinator(slot);
        twins.subject = slot.restore(SILTSTONE, next.startFrom(origin, RecoveryClaimMode.NO_CLAIM));
        // Flink asks for full checkpoints until one completes, whether or not the task hears of that.
        next.begin(CheckpointType.FULL_CHECKPOINT, twins.subject.backend).upload().abort().announceAbort();
        next.begin(CheckpointType.FULL_CHECKPOINT, twins.subject.backend).upload().complete();
        assertThat(slot.contentsOf(origin.handles())).isEqualTo(expected);
        for (Path file : origin.files()) {
            Files.delete(file);
        }
        assertCheckpointsRestore(next);
        next.assertNoFileLeaked();
    }

    @ParameterizedTest
    @MethodSource("nativeTypes")
    void aClaimedSnapshotIsDeletedOnlyOnceNothingNeedsIt(SnapshotType type) throws Exception {
        var origin = job.take(type, twins.subject.backend);
        List<Path> claimedFiles = origin.files();
        var next = new Coordinator(slot);
        twins.subject = slot.restore(SILTSTONE, next.startFrom(origin, RecoveryClaimMode.CLAIM));
        assertCheckpointsRestore(next);
        twins.subject.compact();
        assertCheckpointsRestore(next);
        next.assertNoFileLeaked();
        assertThat(claimedFiles).noneMatch(Files::exists);
    }

    @Test
    void aNativeSavepointCanBeMoved() throws Exception {
        job.checkpoint(twins.subject.backend);
        var savepoint = job.take(Coordinator.NATIVE, twins.subject.backend);
        Path moved = Files.move(savepoint.path(), slot.directory.resolve("moved"));
        FileUtils.deleteDirectory(job.directory.toFile());
        assertThat(slot.contentsOf(Coordinator.load(moved))).isEqualTo(expected);
    }

    @Test
    void localRecoveryNeedsNoRemoteFileAndCanBeRepeated() throws Exception {
        job.checkpoint(twins.subject.backend);
        expected = twins.run(100);
        var local = job.checkpoint(twins.subject.backend).results.get(0).getTaskLocalSnapshot();
        twins.run(100);
        twins.subject.compact();
        Slot.dispose(twins.subject.backend);
        FileUtils.deleteDirectory(job.directory.toFile());

        Operator first = slot.restore(SILTSTONE, List.of(local));
        assertThat(first.contents()).isEqualTo(expected);
        first.run(-1, 100);
        first.compact();
        Slot.dispose(first.backend);
        assertThat(slot.contentsOf(List.of(local))).isEqualTo(expected);
    }

    @Test
    void reuseGoesOnAfterLocalRecovery() throws Exception {
        job.checkpoint(twins.subject.backend);
        // This checkpoint sent placeholders, which its local copy must see through.
        var local = job.checkpoint(twins.subject.backend).results.get(0).getTaskLocalSnapshot();
        twins.subject = slot.restore(SILTSTONE, List.of(local));
        local.discardState();
        assertThat(job.checkpoint(twins.subject.backend).placeholders()).isNotEmpty();
        assertCheckpointsRestore(job);
    }

    @Test
    void aLostLocalCopyFailsCleanlySoThatFlinkCanFallBack() throws Exception {
        var checkpoint = job.checkpoint(twins.subject.backend);
        var local = (IncrementalLocalKeyedStateHandle) checkpoint.results.get(0).getTaskLocalSnapshot();
        FileUtils.cleanDirectory(local.getDirectoryStateHandle().getDirectory().toFile());
        disposeTwins();
        assertRefused(List.of(local));
        assertThat(slot.contentsOf(checkpoint.handles())).isEqualTo(expected);
    }

    @Test
    void anAbortedCheckpointLeavesNoLocalCopy() throws Exception {
        job.begin(CheckpointType.CHECKPOINT, twins.subject.backend).abort();
        job.begin(CheckpointType.CHECKPOINT, twins.subject.backend).upload().abort();
        var cancelled = job.begin(CheckpointType.CHECKPOINT, twins.subject.backend);
        assertThatThrownBy(cancelled.atCall(2, cancelled::cancel)::upload).isInstanceOf(CancellationException.class);
        try (Stream<Path> left = Files.walk(slot.directory.resolve("recovery"))) {
            assertThat(left.filter(Files::isRegularFile)).isEmpty();
        }
    }

    @Test
    void statesThatAreNeverRegisteredAgainSurviveEveryKindOfSnapshot() throws Exception {
        var handles = job.checkpoint(twins.subject.backend).handles();
        for (var type : List.of(CheckpointType.CHECKPOINT, Coordinator.CANONICAL, Coordinator.NATIVE)) {
            var backend = (SiltstoneKeyedStateBackend<String>) slot.open(SILTSTONE, handles);
            backend.compact();
            handles = job.take(type, backend).handles();
            assertThat(slot.contentsOf(handles)).as(type.getName()).isEqualTo(expected);
        }
    }

    @ParameterizedTest
    @MethodSource("nativeTypes")
    void aNativeSnapshotOfRocksDbIsRefusedWithAdvice(SnapshotType type) throws Exception {
        var foreign = job.take(type, twins.reference.backend);
        disposeTwins();
        assertThat(assertRefused(foreign.handles())).hasStackTraceContaining("canonical savepoint");
    }

    @Test
    void aMissingOrTruncatedFileFailsTheRestore() throws Exception {
        var checkpoint = job.checkpoint(twins.subject.backend);
        disposeTwins();
        for (Path file : checkpoint.files()) {
            byte[] intact = Files.readAllBytes(file);
            for (int length : new int[] {0, intact.length / 2, intact.length - 1}) {
                Files.write(file, Arrays.copyOf(intact, length));
                assertRefused(checkpoint.handles());
            }
            Files.delete(file);
            assertRefused(checkpoint.handles());
            Files.write(file, intact);
        }
        assertThat(slot.contentsOf(checkpoint.handles())).isEqualTo(expected);
    }

    /** A block is checked when it is read, so the error may come after the restore, but wrong state never may. */
    @Test
    void aFlippedBitIsAnError() throws Exception {
        var checkpoint = job.checkpoint(twins.subject.backend);
        for (Path file : checkpoint.files()) {
            byte[] intact = Files.readAllBytes(file);
            for (int part = 0; part <= 16; part++) {
                int offset = (intact.length - 1) * part / 16;
                byte[] damaged = intact.clone();
                damaged[offset] ^= 1;
                Files.write(file, damaged);
                assertThatThrownBy(() -> slot.contentsOf(checkpoint.handles()), "byte %d of %d", offset, intact.length)
                        .isInstanceOf(Exception.class);
            }
            Files.write(file, intact);
        }
    }

    private void assertCheckpointsRestore(Coordinator coordinator) throws Exception {
        for (int i = 0; i < 3; i++) {
            assertThat(slot.contentsOf(coordinator.checkpoint(twins.subject.backend).handles())).isEqualTo(expected);
            expected = twins.run(30);
        }
    }

    private Throwable assertRefused(List<KeyedStateHandle> handles) {
        Throwable refusal = catchThrowable(() -> slot.open(SILTSTONE, handles));
        assertThat(refusal).isInstanceOf(Exception.class);
        slot.assertReleased();
        return refusal;
    }

    private void disposeTwins() throws IOException {
        Slot.dispose(twins.subject.backend);
        Slot.dispose(twins.reference.backend);
    }
}
