package io.siltstone.flink.benches;

import java.util.List;

/** A family of measurements. Each is a row of the report, which has a column per backend and a table per size. */
public interface Suite {
    /** The subcommand. */
    String name();

    /** What a score counts. */
    String unit();

    boolean higherIsBetter();

    /** The default of {@code --backends}. */
    String backends();

    /** The option that lists the sizes. */
    Option sizes();

    /** The other options that change a score. */
    List<Option> settings();

    /** The rows, grouped by the JVM that measures them, in the order in which it must. */
    List<List<String>> batches();

    /** The heap that {@code hashmap} needs for these rows, per key or event, with room for the collector. */
    int heapBytesPerUnit(List<String> rows);

    default List<String> jvmFlags() {
        return List.of();
    }

    /** Measures the rows, which belong to one batch, and records each in the run. */
    void measure(Run run, List<String> rows) throws Exception;
}
