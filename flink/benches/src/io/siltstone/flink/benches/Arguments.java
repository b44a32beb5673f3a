package io.siltstone.flink.benches;

import io.siltstone.flink.benches.nexmark.NexmarkSuite;
import io.siltstone.flink.benches.state.JmhSuite;
import io.siltstone.flink.benches.state.RescaleSuite;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** The command line: a suite and its options. */
final class Arguments {
    static final Option MEMORY = new Option("memory", "1g", "Flink's managed memory");
    static final Option SET = new Option("set", "", "further Flink options, as key=value,key=value");
    static final Option JVM = new Option("jvm", "", "further flags for the measuring JVMs, separated by spaces");
    private static final Option ONLY = new Option("only", "", "regular expressions that pick rows, as a,b");
    private static final Option RESULTS = new Option(
            "results", Path.of(System.getProperty("benches.target"), "results").toString(), "where scores are kept");
    private static final List<Suite> SUITES = List.of(new JmhSuite(), new RescaleSuite(), new NexmarkSuite());

    final Suite suite;
    boolean reportOnly;
    private final Map<String, String> given = new HashMap<>();

    /** Throws {@link IllegalArgumentException} with a message for the user. */
    Arguments(List<String> words) {
        suite = SUITES.stream()
                .filter(candidate -> candidate.name().equals(words.get(0)))
                .findAny()
                .orElseThrow(() -> new IllegalArgumentException("unknown suite " + words.get(0)));
        for (var rest = words.listIterator(1); rest.hasNext(); ) {
            String word = rest.next();
            if (word.equals("--report")) {
                reportOnly = true;
            } else if (options(suite).noneMatch(option -> word.equals("--" + option.name()))) {
                throw new IllegalArgumentException("unknown option " + word);
            } else if (!rest.hasNext()) {
                throw new IllegalArgumentException(word + " needs a value");
            } else {
                given.put(word.substring(2), rest.next());
            }
        }
        if (batches().isEmpty()) throw new IllegalArgumentException("--only matches no row");
        if (sizes().stream().anyMatch(size -> size <= 0)) throw new IllegalArgumentException("sizes must be positive");
    }

    static String usage() {
        var text = new StringBuilder("""
                usage: run build             only compile
                       run SUITE [OPTIONS]   measure, then print a report of all scores kept for these settings
                       run SUITE --report    only print it
                """);
        for (Suite suite : SUITES) {
            text.append('\n').append(suite.name()).append('\n');
            options(suite).forEach(option -> text.append("  --%-14s %s%s\n".formatted(
                    option.name(), option.help(), option.fallback().isEmpty() ? "" : " [" + option.fallback() + "]")));
        }
        return text.toString();
    }

    String get(Option option) {
        return given.getOrDefault(option.name(), option.fallback());
    }

    List<String> list(Option option) {
        return Arrays.stream(get(option).split(",")).filter(item -> !item.isEmpty()).toList();
    }

    List<String> backends() {
        return list(backendsOption(suite));
    }

    List<Integer> sizes() {
        return list(suite.sizes()).stream().map(Integer::valueOf).toList();
    }

    /** The suite's batches, cut down to the rows that were asked for. */
    List<List<String>> batches() {
        var wanted = Pattern.compile(String.join("|", list(ONLY))).asPredicate();
        return suite.batches().stream()
                .map(batch -> batch.stream().filter(wanted).toList())
                .filter(batch -> !batch.isEmpty())
                .toList();
    }

    /** Everything that must be equal for two scores to be compared. */
    String conditions(int size) {
        List<String> parts = new ArrayList<>(List.of(suite.sizes().name() + "=" + size));
        Stream.concat(suite.settings().stream(), Stream.of(MEMORY, SET))
                .filter(option -> !get(option).isEmpty())
                .forEach(option -> parts.add(option.name() + "=" + get(option)));
        return String.join(", ", parts);
    }

    Results results(int size) {
        return new Results(Path.of(get(RESULTS), suite.name()), conditions(size));
    }

    private static Option backendsOption(Suite suite) {
        return new Option("backends", suite.backends(), "siltstone, or values of state.backend.type");
    }

    private static Stream<Option> options(Suite suite) {
        return Stream.of(
                        List.of(backendsOption(suite), suite.sizes(), ONLY),
                        suite.settings(),
                        List.of(MEMORY, SET, JVM, RESULTS))
                .flatMap(List::stream);
    }
}
