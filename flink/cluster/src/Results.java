package io.siltstone.cluster;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.stream.Stream;

/** The lines of text that the job commits. */
final class Results {
    private Results() {}

    static String line(Object... fields) {
        StringJoiner line = new StringJoiner(" ");
        for (Object field : fields) {
            line.add(String.valueOf(field));
        }
        return line.toString();
    }

    static Path directory(String home) {
        return Path.of(home, "results");
    }

    static List<String> committed(String home) throws IOException {
        List<String> lines = new ArrayList<>();
        try (Stream<Path> files = Files.walk(directory(home))) {
            // Until the sink commits a file, its name starts with a dot.
            for (Path file : files.filter(path -> path.getFileName().toString().startsWith("part-")).toList()) {
                lines.addAll(Files.readAllLines(file));
            }
        }
        return lines;
    }

    /** Describes each line that the two lists do not hold equally often. */
    static List<String> differences(List<String> expected, List<String> actual) {
        Map<String, Integer> surplus = new HashMap<>();
        actual.forEach(line -> surplus.merge(line, 1, Integer::sum));
        expected.forEach(line -> surplus.merge(line, -1, Integer::sum));
        return surplus.entrySet().stream()
                .filter(entry -> entry.getValue() != 0)
                .map(entry -> entry.getKey() + (entry.getValue() > 0 ? " (surplus)" : " (missing)"))
                .sorted()
                .toList();
    }
}
