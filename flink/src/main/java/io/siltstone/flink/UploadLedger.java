package io.siltstone.flink;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Predicate;

/**
 * Knows which uploaded files a checkpoint may refer to.
 *
 * <p>The JobManager deletes a file once a checkpoint that does not list it has subsumed all that do, and we learn of
 * that late or never. So a checkpoint reuses an upload only if the last confirmed checkpoint lists it, and each
 * checkpoint in between that may yet complete reuses it too.
 */
final class UploadLedger {
    private Map<String, Upload> confirmed;
    private final NavigableMap<Long, Attempt> attempts = new TreeMap<>();

    UploadLedger(Map<String, Upload> restored) {
        this.confirmed = restored;
    }

    /** A checkpoint that has been neither confirmed nor aborted. */
    static final class Attempt {
        private final Predicate<Upload> accepts;
        private final Map<String, Upload> reusable = new HashMap<>();
        /** What it lists. Null until it is sealed. */
        private Map<String, Upload> files;

        Attempt(Predicate<Upload> accepts) {
            this.accepts = accepts;
        }
    }

    /** Must be called in the order of checkpoint ids, which is that of their synchronous phases. */
    synchronized void begin(long checkpointId, Attempt attempt) {
        Map<String, Upload> candidates = new HashMap<>(confirmed);
        attempts.values().forEach(earlier -> candidates.entrySet().retainAll(earlier.reusable.entrySet()));
        attempts.put(checkpointId, attempt);
        offer(candidates, attempt);
    }

    private static void offer(Map<String, Upload> candidates, Attempt attempt) {
        candidates.values().removeIf(attempt.accepts.negate());
        attempt.reusable.putAll(candidates);
    }

    synchronized Set<String> reusable(Attempt attempt) {
        return Set.copyOf(attempt.reusable.keySet());
    }

    /** Fixes what a checkpoint lists: an earlier upload where there is one by now, or else its own. */
    synchronized Map<String, Upload> seal(Attempt attempt, List<String> names, Map<String, Upload> own) {
        attempt.files = new TreeMap<>();
        names.forEach(name -> attempt.files.put(name, attempt.reusable.getOrDefault(name, own.get(name))));
        return attempt.files;
    }

    /** Savepoints and late confirmations are not among the attempts, and change nothing. */
    synchronized void confirm(long checkpointId) {
        Attempt completed = attempts.get(checkpointId);
        if (completed == null || completed.files == null) {
            return;
        }
        confirmed = completed.files;
        attempts.headMap(checkpointId, true).clear();
        // Running checkpoints take over its new files. Otherwise, where checkpoints overlap, each would upload those
        // again, and keep the next from reusing them.
        Map<String, Upload> fresh = new HashMap<>(confirmed);
        fresh.keySet().removeAll(completed.reusable.keySet());
        for (Attempt later : attempts.values()) {
            if (later.files != null) {
                break;
            }
            offer(fresh, later);
        }
    }

    synchronized void abort(long checkpointId) {
        attempts.remove(checkpointId);
    }
}
