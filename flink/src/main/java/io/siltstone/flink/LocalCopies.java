package io.siltstone.flink;

import java.io.IOException;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.Collection;

/** The copies of a checkpoint for local recovery. They are not synced: a restore checks them, and can fall back. */
final class LocalCopies {
    private LocalCopies() {}

    /** Files never change, so a hard link serves wherever both directories are on one file system. */
    static void link(Collection<String> names, Path from, Path to) throws IOException {
        Files.createDirectories(to);
        for (String name : names) {
            try {
                Files.createLink(to.resolve(name), from.resolve(name));
            } catch (FileSystemException | UnsupportedOperationException e) {
                Files.copy(from.resolve(name), to.resolve(name), StandardCopyOption.REPLACE_EXISTING);
            }
        }
    }
}
