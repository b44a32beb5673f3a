package io.siltstone.flink.benches;

import io.siltstone.flink.benches.Results.Result;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Stream;

/** The Markdown table for one size, from every score kept for its conditions. */
final class Report {
    static final String SUBJECT = "siltstone";
    private static final String BASELINE = "rocksdb";
    private static final String ABSENT = "-";

    private final Suite suite;
    private final String conditions;
    private final List<String> backends;
    /** By row, then by backend. */
    private final Map<String, Map<String, Result>> rows = new LinkedHashMap<>();

    Report(Arguments arguments, int size) throws IOException {
        suite = arguments.suite;
        conditions = arguments.conditions(size);
        backends = Stream.concat(Stream.of(suite.backends().split(",")), arguments.backends().stream())
                .distinct()
                .toList();
        Results results = arguments.results(size);
        for (String row : suite.batches().stream().flatMap(List::stream).toList()) {
            for (String backend : backends) {
                results.get(backend, row)
                        .ifPresent(result -> rows.computeIfAbsent(row, absent -> new HashMap<>()).put(backend, result));
            }
        }
    }

    /** Returns whether the backends agree on every answer. */
    boolean print() {
        System.out.printf("%n### %s, %s%n%n%s%n%n", suite.name(), suite.unit(), conditions);
        printLine("", backends, suite.higherIsBetter() ? SUBJECT + " / " + BASELINE : BASELINE + " / " + SUBJECT);
        printLine("---", Collections.nCopies(backends.size(), "---:"), "---:");
        Map<String, Double> speedups = new LinkedHashMap<>();
        rows.forEach((row, results) -> {
            if (results.containsKey(SUBJECT) && results.containsKey(BASELINE)) {
                double ratio = results.get(SUBJECT).score() / results.get(BASELINE).score();
                speedups.put(row, suite.higherIsBetter() ? ratio : 1 / ratio);
            }
            List<String> scores = backends.stream().map(backend -> score(results.get(backend))).toList();
            printLine(row, scores, speedups.containsKey(row) ? times(speedups.get(row)) : ABSENT);
        });
        if (!speedups.isEmpty()) printSummary(speedups);
        return printAnswers();
    }

    private void printSummary(Map<String, Double> speedups) {
        double mean = Math.exp(speedups.values().stream().mapToDouble(Math::log).average().orElseThrow());
        var least = Collections.min(speedups.entrySet(), Map.Entry.comparingByValue());
        System.out.printf("%nOver %d of %d rows: geometric mean %s, minimum %s (%s).%n",
                speedups.size(), suite.batches().stream().mapToInt(List::size).sum(),
                times(mean), times(least.getValue()), least.getKey());
    }

    private boolean printAnswers() {
        List<String> equal = new ArrayList<>();
        boolean agreed = true;
        for (var row : rows.entrySet()) {
            List<String> answers = row.getValue().values().stream().map(Result::answer).toList();
            if (answers.stream().distinct().count() > 1) {
                agreed = false;
                System.out.printf("%n**Results differ in %s:**%n", row.getKey());
                row.getValue().forEach((backend, result) -> System.out.printf("- %s: %s%n", backend, result.answer()));
            } else if (answers.size() > 1 && !answers.get(0).isEmpty()) {
                equal.add(row.getKey());
            }
        }
        if (!equal.isEmpty()) System.out.printf("%nResults are equal in %s.%n", String.join(", ", equal));
        return agreed;
    }

    private static void printLine(String first, List<String> middle, String last) {
        System.out.printf("| %s | %s | %s |%n", first, String.join(" | ", middle), last);
    }

    private static String score(Result result) {
        return result == null ? ABSENT : String.format(Locale.ROOT, "%,.0f", result.score());
    }

    private static String times(double ratio) {
        return String.format(Locale.ROOT, "%.2fx", ratio);
    }
}
