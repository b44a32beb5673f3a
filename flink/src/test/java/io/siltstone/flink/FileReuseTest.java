package io.siltstone.flink;

import static io.siltstone.flink.Slot.SILTSTONE;
import static org.assertj.core.api.Assertions.assertThat;

import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.JobID;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.runtime.checkpoint.CheckpointType;
import org.apache.flink.runtime.checkpoint.filemerging.FileMergingSnapshotManager;
import org.apache.flink.runtime.checkpoint.filemerging.FileMergingSnapshotManagerBuilder;
import org.apache.flink.runtime.checkpoint.filemerging.FileMergingType;
import org.apache.flink.runtime.clusterframework.types.ResourceID;
import org.apache.flink.runtime.state.CheckpointableKeyedStateBackend;
import org.apache.flink.runtime.state.PlaceholderStreamStateHandle;
import org.apache.flink.runtime.state.StreamStateHandle;
import org.apache.flink.runtime.state.filesystem.FsMergingCheckpointStorageAccess;
import org.apache.flink.util.FileUtils;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Which files a checkpoint uploads and which it refers to. */
class FileReuseTest {
    @AutoClose
    private final Slot slot = new Slot();

    private final Coordinator job = new Coordinator(slot);
    private Twins twins;
    private CheckpointableKeyedStateBackend<String> backend;
    private Map<String, Object> expected;

    @BeforeEach
    void fill() throws Exception {
        twins = new Twins(slot);
        backend = twins.subject.backend;
        expected = twins.run(1_000);
    }

    @Test
    void confirmedFilesAreSentAsPlaceholders() throws Exception {
        var first = job.checkpoint(backend);
        assertThat(first.placeholders()).isEmpty();
        assertThat(first.sent().getCheckpointedSize()).isEqualTo(first.sent().getStateSize());
        for (int i = 0; i < 3; i++) {
            var next = job.checkpoint(backend);
            assertThat(next.placeholders()).isNotEmpty().hasSameSizeAs(first.sent().getSharedState());
            long reusedBytes = next.placeholders().stream().mapToLong(StreamStateHandle::getStateSize).sum();
            assertThat(next.sent().getCheckpointedSize()).isEqualTo(next.sent().getStateSize() - reusedBytes);
            assertThat(slot.contentsOf(next.handles())).isEqualTo(expected);
        }
        job.assertNoFileLeaked();
    }

    @Test
    void unconfirmedFilesAreUploadedAgain() throws Exception {
        job.begin(CheckpointType.CHECKPOINT, backend).upload().complete();
        assertThat(job.checkpoint(backend).placeholders()).isEmpty();
    }

    @Test
    void aLateConfirmationDoesNotReviveFilesThatWereUploadedAgain() throws Exception {
        var first = job.begin(CheckpointType.CHECKPOINT, backend).upload().complete();
        // This subsumes the first, so the registry deletes its copies.
        job.begin(CheckpointType.CHECKPOINT, backend).upload().complete();
        first.confirm();
        assertThat(slot.contentsOf(job.checkpoint(backend).handles())).isEqualTo(expected);
    }

    @Test
    void aRunningCheckpointTakesOverFilesThatAreConfirmedMeanwhile() throws Exception {
        var first = job.begin(CheckpointType.CHECKPOINT, backend);
        var second = job.begin(CheckpointType.CHECKPOINT, backend);
        first.upload().complete().confirm();
        assertThat(second.upload().complete().placeholders()).hasSameSizeAs(first.sent().getSharedState());
        assertThat(slot.contentsOf(second.handles())).isEqualTo(expected);
    }

    @Test
    void aRunningCheckpointTakesOverNothingThatOneInBetweenUploadedAgain() throws Exception {
        var first = job.begin(CheckpointType.CHECKPOINT, backend).upload();
        var second = job.begin(CheckpointType.CHECKPOINT, backend).upload();
        var third = job.begin(CheckpointType.CHECKPOINT, backend);
        first.complete().confirm();
        second.complete();
        assertThat(slot.contentsOf(third.upload().complete().handles())).isEqualTo(expected);
    }

    @Test
    void anAbortedCheckpointLeavesReusedFilesAlone() throws Exception {
        var first = job.checkpoint(backend);
        twins.run(100);
        job.begin(CheckpointType.CHECKPOINT, backend).upload().abort().announceAbort();
        assertThat(slot.contentsOf(first.handles())).isEqualTo(expected);
        job.assertNoFileLeaked();
    }

    @Test
    void aSavepointSharesNothingAndIsNeverTheBase() throws Exception {
        var checkpoint = job.checkpoint(backend);
        var savepoint = job.take(Coordinator.NATIVE, backend);
        assertThat(savepoint.files()).allMatch(file -> file.startsWith(savepoint.path()));
        FileUtils.deleteDirectory(savepoint.path().toFile());

        var next = job.checkpoint(backend);
        assertThat(next.placeholders()).hasSameSizeAs(checkpoint.sent().getSharedState());
        assertThat(slot.contentsOf(next.handles())).isEqualTo(expected);
    }

    @Test
    void aFullCheckpointReusesNothingAndBecomesTheBase() throws Exception {
        List<Path> before = job.checkpoint(backend).files();
        List<Path> full = job.take(CheckpointType.FULL_CHECKPOINT, backend).files();
        assertThat(full).doesNotContainAnyElementsOf(before);
        assertThat(job.checkpoint(backend).files()).containsAnyElementsOf(full);
    }

    @Test
    void reuseGoesOnAfterAFailover() throws Exception {
        var before = job.checkpoint(backend);
        var after = job.checkpoint(slot.open(SILTSTONE, before.handles()));
        assertThat(after.placeholders()).hasSameSizeAs(before.sent().getSharedState());
        assertThat(slot.contentsOf(after.handles())).isEqualTo(expected);
    }

    @Test
    void checkpointsAreIncrementalUnlessSwitchedOff() throws Exception {
        var origin = job.take(Coordinator.NATIVE, backend).handles();
        slot.config.removeConfig(CheckpointingOptions.INCREMENTAL_CHECKPOINTS);
        var byDefault = slot.open(SILTSTONE, origin);
        job.take(CheckpointType.FULL_CHECKPOINT, byDefault);
        assertThat(job.checkpoint(byDefault).placeholders()).isNotEmpty();

        slot.config.set(CheckpointingOptions.INCREMENTAL_CHECKPOINTS, false);
        var switchedOff = slot.open(SILTSTONE, job.retained.getLast().handles());
        for (int i = 0; i < 2; i++) {
            var full = job.checkpoint(switchedOff);
            assertThat(full.files()).allMatch(file -> file.startsWith(full.path()));
            assertThat(slot.contentsOf(full.handles())).isEqualTo(expected);
        }
        job.assertNoFileLeaked();
    }

    /** At the lower limit on wasted space, Flink refuses the reuse of some segments. */
    @ParameterizedTest
    @ValueSource(floats = {1, 1_000})
    void mergedFilesLiveAsLongAsTheyAreReused(float spaceAmplification) throws Exception {
        JobID jobId = slot.environment.getJobID();
        var subtask = FileMergingSnapshotManager.SubtaskKey.of(slot.environment);
        try (var manager = new FileMergingSnapshotManagerBuilder(
                        jobId, ResourceID.generate(), FileMergingType.MERGE_WITHIN_CHECKPOINT)
                .setMaxSpaceAmplification(spaceAmplification)
                .build()) {
            var storage = new FsMergingCheckpointStorageAccess(
                    new org.apache.flink.core.fs.Path(job.directory.toUri()), null, jobId, 0, 4096, manager,
                    slot.environment);
            storage.initializeBaseLocationsForCheckpoint();
            job.workerView = storage;
            List<PlaceholderStreamStateHandle> reused = new ArrayList<>();
            for (long id = 1; id <= 8; id++) {
                expected = twins.run(id % 2 == 0 ? 0 : 50);
                manager.notifyCheckpointStart(subtask, id);
                var checkpoint = job.checkpoint(backend);
                manager.notifyCheckpointComplete(subtask, id);
                manager.notifyCheckpointSubsumed(subtask, id - 1);
                reused.addAll(checkpoint.placeholders());
                assertThat(slot.contentsOf(checkpoint.handles())).isEqualTo(expected);
            }
            assertThat(reused).isNotEmpty().allMatch(PlaceholderStreamStateHandle::isFileMerged);
        }
    }
}
