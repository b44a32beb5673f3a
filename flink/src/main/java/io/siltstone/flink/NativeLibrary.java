package io.siltstone.flink;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;

/** Loads the library that the jar holds. */
final class NativeLibrary {
    private static boolean loaded;

    private NativeLibrary() {}

    static synchronized void load(Path temporaryDirectory) throws IOException {
        if (loaded) {
            return;
        }
        String platform = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
        String name = System.mapLibraryName("siltstone_jni");
        try (InputStream library = NativeLibrary.class.getResourceAsStream("native/" + platform + "/" + name)) {
            if (library == null) {
                throw new IOException("this jar has no native library for " + platform + "; build it on that platform");
            }
            // The JVM loads one file into only one class loader, so each gets a copy.
            Path file = Files.createTempFile(Files.createDirectories(temporaryDirectory), null, "-" + name);
            try (OutputStream copy = Files.newOutputStream(file)) {
                library.transferTo(copy);
                System.load(file.toAbsolutePath().toString());
            } catch (UnsatisfiedLinkError e) {
                throw new IOException("the native library does not load from " + temporaryDirectory + ": " + e, e);
            } finally {
                Files.delete(file);
            }
        }
        loaded = true;
    }
}
