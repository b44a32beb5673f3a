package io.siltstone.cluster;

import java.util.SplittableRandom;

/** One input record. Its id determines everything else, so any part of the stream can be replayed. */
public record Event(long id, String key, long time, String payload) {
    /** How many events the source emits between two watermarks. */
    static final int BATCH = 100;

    private static final int KEYS = 4_000;
    /** Events are out of order by up to this much, so that some join two sessions. */
    private static final int DISORDER_MS = 6_000;

    static Event of(long id) {
        SplittableRandom random = new SplittableRandom(id);
        String key = "key-" + random.nextInt(KEYS);
        long time = id + random.nextInt(DISORDER_MS);
        // Variable in length, hard to compress, and holding the byte that separates list elements in savepoints.
        String payload = Long.toString(random.nextLong(), 36) + "," + Long.toHexString(random.nextLong() >>> id);
        return new Event(id, key, time, payload);
    }

    /** The watermark after this many events. No later event is late, or touches a session that has fired. */
    static long watermarkAfter(long events) {
        return events - 2;
    }
}
