package io.siltstone.cluster;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;

/** Numbers that the driver and the job's tasks pass each other through files. Each has one writer. */
enum Signal {
    /** How many events the source may emit. */
    LIMIT,
    /** How many events the stream has, once that is known. */
    END,
    /** How many events the source has emitted. */
    POSITION,
    /** Asks one task to throw. */
    FAIL,
    /** Asks one task to hang in its next checkpoint. */
    HOLD,
    /** The id of the process in which that task hangs. */
    HELD_BY;

    static final long UNSET = -1;

    void set(String home, long value) throws IOException {
        Path draft = Files.writeString(Path.of(home, name() + ".draft"), Long.toString(value));
        Files.move(draft, Path.of(home, name()), StandardCopyOption.ATOMIC_MOVE);
    }

    long get(String home) throws IOException {
        try {
            return Long.parseLong(Files.readString(Path.of(home, name())));
        } catch (NoSuchFileException e) {
            return UNSET;
        }
    }

    /** Unsets the signal. Of all who race for it, one gets true. */
    boolean take(String home) throws IOException {
        return Files.deleteIfExists(Path.of(home, name()));
    }
}
