package io.siltstone.cluster;

import static io.siltstone.cluster.Checks.check;
import static org.apache.flink.core.execution.SavepointFormatType.CANONICAL;
import static org.apache.flink.core.execution.SavepointFormatType.NATIVE;

import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.LongStream;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.util.FileUtils;

/**
 * The driver. One stream of events runs through all the legs, each of which starts from the snapshot that the last one
 * left, and the output of them all must equal the {@link Model}'s.
 *
 * <p>Flink takes no canonical savepoint of a State V2 operator on any backend. That operator therefore joins the job
 * after the first such savepoint, and leaves it a leg before the second.
 */
public final class Scenario {
    /** Events between two checkpoints. */
    private static final long STEP = 60 * Event.BATCH;
    private static final Map<String, String> ROCKSDB =
            Map.of("state.backend.type", "rocksdb", "execution.checkpointing.incremental", "true");
    private static final Map<String, String> SILTSTONE =
            Map.of("state.backend.type", "io.siltstone.flink.SiltstoneStateBackendFactory");

    private final String home;
    private final Map<String, String> tested;
    private Cluster cluster;
    private Job job;
    private long events;
    private boolean stateV2;

    private Scenario(String home, Map<String, String> tested) {
        this.home = home;
        this.tested = tested;
    }

    /** Takes the directory that the script prepared, and the name of the backend to test. */
    public static void main(String[] arguments) {
        try {
            new Scenario(arguments[0], arguments[1].equals("rocksdb") ? ROCKSDB : SILTSTONE).run();
        } catch (Exception | AssertionError e) {
            e.printStackTrace();
            System.exit(1);
        }
        // Flink's client may leave threads behind.
        System.exit(0);
    }

    private void run() throws Exception {
        Path snapshot;
        long v2From;
        long v2To;
        try (Cluster first = new Cluster(home, false)) {
            start(first, "without local recovery");
            snapshot = beginOnRocksDb();
            v2From = events;
            stateV2 = true;
            snapshot = scaleOut(loseTaskManager(snapshot));
        }
        try (Cluster second = new Cluster(home, true)) {
            start(second, "with local recovery");
            snapshot = scaleIn(snapshot);
            v2To = events;
            stateV2 = false;
            endOnRocksDb(claim(snapshot));
        }
        verify(v2From, v2To);
    }

    private Path beginOnRocksDb() throws Exception {
        leg("RocksDB at parallelism 2", ROCKSDB, 2, Map.of());
        Snapshot checkpoint = checkpoints(2);
        job.cancel();
        if (tested == SILTSTONE) {
            checkRefusal(checkpoint);
        }
        leg("RocksDB again, from that checkpoint", ROCKSDB, 2, from(checkpoint.directory()));
        feed();
        awaitSource(events);
        return job.stop(CANONICAL);
    }

    private void checkRefusal(Snapshot foreign) throws Exception {
        Map<String, String> options = from(foreign.directory());
        options.put("restart-strategy.type", "none");
        submit(SILTSTONE, 2, options);
        Checks.await("the refusal of a RocksDB checkpoint", () -> job.state().equals("FAILED"));
        String failure = job.failures().get(0);
        List<String> advice =
                failure.lines().filter(line -> line.toLowerCase(Locale.ROOT).contains("canonical savepoint")).toList();
        check(!advice.isEmpty(), "The refusal does not mention a canonical savepoint:%n%s", failure);
        say("  Siltstone refuses it. %s", advice.get(advice.size() - 1));
    }

    private Snapshot loseTaskManager(Path savepoint) throws Exception {
        leg("Parallelism 2, from RocksDB's canonical savepoint", tested, 2, from(savepoint));
        Snapshot completed = checkpoints(3);
        if (tested == SILTSTONE) {
            checkMetrics();
        }

        feed();
        Signal.HOLD.set(home, 1);
        job.triggerCheckpoint();
        job.await("a checkpoint that lacks only the held task", () -> {
            JsonNode held = job.latestCheckpoint();
            return Signal.HELD_BY.get(home) != Signal.UNSET
                    && held.get("num_acknowledged_subtasks").asInt() == held.get("num_subtasks").asInt() - 1;
        });
        feed();
        job.checkNoNewFailure();
        JsonNode doomed = job.latestCheckpoint();
        check(doomed.get("status").asText().equals("IN_PROGRESS"), "The checkpoint was not held: %s", doomed);
        long killedMs = System.currentTimeMillis();
        cluster.killAndReplace(Signal.HELD_BY.get(home));
        job.awaitRecovery(killedMs, completed);
        check(job.latestCheckpoint().get("status").asText().equals("FAILED"), "The checkpoint outlived the kill");
        say("  Killed a TaskManager in checkpoint %s, with %s of %s tasks acknowledged; recovered from checkpoint %d",
                doomed.get("id"), doomed.get("num_acknowledged_subtasks"), doomed.get("num_subtasks"), completed.id());

        Snapshot retained = checkpoints(2);
        job.cancel();
        return retained;
    }

    private void checkMetrics() throws Exception {
        job.await("a metric above zero in the group siltstone",
                () -> job.metrics("ledger", "siltstone").values().stream().anyMatch(value -> value.matches("[1-9].*")));
        say("  Metrics: %s", job.metrics("ledger", "siltstone"));
    }

    private Path scaleOut(Snapshot retained) throws Exception {
        leg("Parallelism 3, from the retained checkpoint, unclaimed", tested, 3, from(retained.directory()));
        checkpoints(1);
        // Checks that the new job has left the old one's files alone.
        Snapshot.read(retained.directory());
        delete("the old job's checkpoints", retained.directory().getParent());
        failTask(checkpoints(2));
        feed();
        Path moved = Files.move(job.stop(NATIVE), Path.of(home, "moved-savepoint"));
        say("  Took a native savepoint of %d files, and moved it", Snapshot.read(moved).files().size());
        delete("all checkpoints", Job.checkpoints(home));
        return moved;
    }

    private Path scaleIn(Path savepoint) throws Exception {
        leg("Parallelism 1, from the native savepoint", tested, 1, from(savepoint));
        checkpoints(1);
        delete("the savepoint", savepoint);
        recoverLocally(checkpoints(2));
        feed();
        // The model has to know the last event that the State V2 operator saw.
        awaitSource(events);
        Snapshot retained = job.checkpoint();
        job.cancel();
        return retained.directory();
    }

    private Path claim(Path checkpoint) throws Exception {
        Map<String, String> options = from(checkpoint);
        options.put("execution.state-recovery.claim-mode", "CLAIM");
        options.put("execution.state-recovery.ignore-unclaimed-state", "true");
        leg("Parallelism 2, from the retained checkpoint, claimed", tested, 2, options);
        recoverLocally(checkpoints(3));
        feed();
        return job.stop(CANONICAL);
    }

    private void endOnRocksDb(Path savepoint) throws Exception {
        leg("RocksDB at parallelism 2, from the canonical savepoint, to the end", ROCKSDB, 2, from(savepoint));
        feed();
        Signal.END.set(home, events);
        job.awaitEnd("FINISHED");
    }

    private void verify(long v2From, long v2To) throws Exception {
        List<String> actual = Results.committed(home);
        List<String> wrong = Results.differences(Model.expected(LongStream.range(0, events), v2From, v2To), actual);
        Files.write(Path.of(home, "differences"), wrong);
        check(wrong.isEmpty(), "%d lines differ, all listed in the file 'differences':%n%s",
                wrong.size(), String.join("\n", wrong.stream().limit(20).toList()));

        long middle = events / 2;
        LongStream lost = LongStream.range(0, events).filter(id -> id != middle);
        LongStream doubled = LongStream.concat(LongStream.rangeClosed(0, middle), LongStream.range(middle, events));
        for (LongStream ids : List.of(lost, doubled)) {
            check(!Results.differences(Model.expected(ids, v2From, v2To), actual).isEmpty(),
                    "The comparison overlooks a lost or doubled event");
        }
        say("Exactly once: %d events gave the %d expected results", events, actual.size());
    }

    private void start(Cluster next, String description) throws Exception {
        cluster = next;
        cluster.start();
        say("Started a JobManager and two TaskManagers, %s", description);
    }

    private void leg(String title, Map<String, String> backend, int parallelism, Map<String, String> options)
            throws Exception {
        say("%s", title);
        submit(backend, parallelism, options);
        job.awaitRunning(0);
    }

    private void submit(Map<String, String> backend, int parallelism, Map<String, String> options) throws Exception {
        Map<String, String> all = new HashMap<>(backend);
        all.put("parallelism.default", Integer.toString(parallelism));
        all.putAll(options);
        job = new Job(cluster, home, all, stateV2);
    }

    private static Map<String, String> from(Path snapshot) {
        return new HashMap<>(Map.of("execution.state-recovery.path", snapshot.toUri().toString()));
    }

    /** Releases more events, and returns once half of them are out. */
    private void feed() throws Exception {
        events += STEP;
        Signal.LIMIT.set(home, events);
        awaitSource(events - STEP / 2);
    }

    private void awaitSource(long position) throws Exception {
        job.await("event " + position, () -> Signal.POSITION.get(home) >= position);
    }

    /** Takes checkpoints while events flow, and returns the last. A series of them has to reuse files. */
    private Snapshot checkpoints(int count) throws Exception {
        Snapshot last = null;
        long reusedTotal = 0;
        for (int i = 0; i < count || count > 1 && reusedTotal == 0; i++) {
            // A compaction may replace every file between two checkpoints, but not time after time.
            check(i < count + 2, "None of %d checkpoints reused a file", i);
            feed();
            Snapshot next = job.checkpoint();
            long reused = last == null ? 0 : next.filesSharedWith(last);
            say("  Checkpoint %d: %d files%s", next.id(), next.files().size(),
                    last == null ? "" : ", " + reused + " reused");
            reusedTotal += reused;
            last = next;
        }
        return last;
    }

    /** Fails a task once it has changed the state that the checkpoint holds. */
    private void failTask(Snapshot latest) throws Exception {
        feed();
        job.checkNoNewFailure();
        int failuresBefore = job.failures().size();
        long failedMs = System.currentTimeMillis();
        Signal.FAIL.set(home, 1);
        feed();
        job.awaitRecovery(failedMs, latest);
        List<String> failures = job.failures();
        check(failures.size() == failuresBefore + 1 && failures.get(0).contains(Faulty.FAILURE),
                "The job failed unasked:%n%s", String.join("\n", failures));
        say("  Failed a task; recovered from checkpoint %d", latest.id());
    }

    /** Flink falls back on remote state when a local restore fails, so that is put out of reach. */
    private void recoverLocally(Snapshot latest) throws Exception {
        latest.hide();
        failTask(latest);
        latest.reveal();
        say("  That recovery was local: the checkpoint's %d remote files were hidden", latest.files().size());
    }

    private static void delete(String what, Path directory) throws Exception {
        FileUtils.deleteDirectory(directory.toFile());
        say("  Deleted %s", what);
    }

    private static void say(String format, Object... arguments) {
        long seconds = ManagementFactory.getRuntimeMXBean().getUptime() / 1000;
        System.out.printf("[%3ds] %s%n", seconds, format.formatted(arguments));
    }
}
