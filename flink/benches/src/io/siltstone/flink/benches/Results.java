package io.siltstone.flink.benches;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.UUID;

/** The scores taken under one set of conditions. Each has its own file, so partial runs add up to one report. */
final class Results {
    /** Backends must agree on {@code answer}, which is empty if the row computes none. */
    record Result(double score, String answer) {}

    private final Path directory;

    Results(Path root, String conditions) {
        // The conditions hold Flink options, which may be too long for a file name.
        directory = root.resolve(UUID.nameUUIDFromBytes(conditions.getBytes(StandardCharsets.UTF_8)).toString());
    }

    void put(String backend, String row, Result result) throws IOException {
        Files.createDirectories(directory);
        Files.write(file(backend, row), List.of(Double.toString(result.score()), result.answer()));
    }

    Optional<Result> get(String backend, String row) throws IOException {
        if (!Files.exists(file(backend, row))) return Optional.empty();
        List<String> lines = Files.readAllLines(file(backend, row));
        return Optional.of(new Result(Double.parseDouble(lines.get(0)), lines.get(1)));
    }

    void remove(String backend, String row) throws IOException {
        Files.deleteIfExists(file(backend, row));
    }

    private Path file(String backend, String row) {
        return directory.resolve(row + "." + backend);
    }
}
