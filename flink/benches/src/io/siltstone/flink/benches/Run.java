package io.siltstone.flink.benches;

import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.apache.flink.configuration.Configuration;

/** One backend at one size, in a JVM of its own that {@link Driver} starts. */
public record Run(Arguments arguments, String backend, int size) {
    /** Takes the backend, the size, the rows and then the driver's own command line. */
    public static void main(String[] words) {
        try {
            var arguments = new Arguments(List.of(words).subList(3, words.length));
            var run = new Run(arguments, words[0], Integer.parseInt(words[1]));
            arguments.suite.measure(run, List.of(words[2].split(",")));
        } catch (Throwable failure) {
            failure.printStackTrace();
            // Flink's threads would keep the JVM alive, and an orderly exit can hang while RocksDB is open.
            Runtime.getRuntime().halt(1);
        }
        System.exit(0);
    }

    public int number(Option option) {
        return Integer.parseInt(arguments.get(option));
    }

    /** Flink's defaults, then the suite's settings, then the user's. Only the backend's name differs between runs. */
    public Configuration configuration(Map<String, String> settings) {
        Configuration config = Configuration.fromMap(settings);
        config.setString("state.backend.type",
                backend.equals(Report.SUBJECT) ? "io.siltstone.flink.SiltstoneStateBackendFactory" : backend);
        config.setString("execution.checkpointing.incremental", "true");
        config.setString("taskmanager.memory.managed.size", arguments.get(Arguments.MEMORY));
        for (String setting : arguments.list(Arguments.SET)) {
            String[] pair = setting.split("=", 2);
            if (pair.length != 2) throw new IllegalArgumentException("--set needs key=value, not " + setting);
            config.setString(pair[0], pair[1]);
        }
        return config;
    }

    /** Keeps the score and the answer. The detail is only printed. */
    public void record(String row, double score, String answer, String detail) throws IOException {
        arguments.results(size).put(backend, row, new Results.Result(score, answer));
        System.err.printf("  %-22s %,12.0f %s (%s)%n", row, score, arguments.suite.unit(), detail);
    }
}
