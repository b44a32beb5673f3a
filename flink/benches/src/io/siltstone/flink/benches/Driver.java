package io.siltstone.flink.benches;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.flink.util.FileUtils;

/** Starts one JVM after another to measure, then prints the report. Progress goes to standard error. */
public final class Driver {
    private static final long HEAP_MIB = 1024;

    private final long startedNs = System.nanoTime();
    private final List<String> words;
    private final Arguments arguments;

    private Driver(List<String> words) {
        this.words = words;
        arguments = new Arguments(words);
        Path jar = Path.of(System.getProperty("benches.jar")).normalize();
        if (!arguments.reportOnly && arguments.backends().contains(Report.SUBJECT) && !Files.exists(jar)) {
            throw new IllegalArgumentException(jar + " is missing: run mvn -f flink package");
        }
    }

    public static void main(String[] words) throws Exception {
        if (words.length == 0 || List.of(words).contains("--help")) {
            System.out.print(Arguments.usage());
            return;
        }
        try {
            System.exit(new Driver(List.of(words)).run() ? 0 : 1);
        } catch (IllegalArgumentException mistake) {
            System.err.println("error: " + mistake.getMessage() + " (see --help)");
            System.exit(2);
        }
    }

    /** Goes on after a failure, so that one backend does not cost the others their scores. */
    private boolean run() throws IOException, InterruptedException {
        Runtime.getRuntime().addShutdownHook(
                new Thread(() -> ProcessHandle.current().children().forEach(ProcessHandle::destroy)));
        boolean passed = true;
        for (int size : arguments.reportOnly ? List.<Integer>of() : arguments.sizes()) {
            for (List<String> rows : arguments.batches()) {
                for (String backend : arguments.backends()) passed &= measure(backend, size, rows);
            }
        }
        for (int size : arguments.sizes()) passed &= new Report(arguments, size).print();
        return passed;
    }

    private boolean measure(String backend, int size, List<String> rows) throws IOException, InterruptedException {
        System.err.printf("[%4ds] %s, %,d %s%n",
                (System.nanoTime() - startedNs) / 1_000_000_000, backend, size, arguments.suite.sizes().name());
        // A failure must leave a gap in the report, not an older score.
        for (String row : rows) arguments.results(size).remove(backend, row);
        Path scratch = Files.createTempDirectory("siltstone-benches");
        try {
            List<String> command = java(scratch, backend.equals("hashmap") ? stateMib(size, rows) : 0);
            command.addAll(List.of(Run.class.getName(), backend, Integer.toString(size), String.join(",", rows)));
            command.addAll(words);
            Process process = new ProcessBuilder(command).redirectErrorStream(true).start();
            process.getInputStream().transferTo(System.err);
            int status = process.waitFor();
            if (status != 0) System.err.println("error: " + backend + " exited with status " + status);
            return status == 0;
        } finally {
            FileUtils.deleteDirectory(scratch.toFile());
        }
    }

    private long stateMib(int size, List<String> rows) {
        return (long) size * arguments.suite.heapBytesPerUnit(rows) >> 20;
    }

    private List<String> java(Path scratch, long extraHeapMib) {
        List<String> command = new ArrayList<>(List.of(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-cp", System.getProperty("java.class.path"),
                "-Dbenches.target=" + System.getProperty("benches.target"),
                "-Djava.io.tmpdir=" + scratch,
                "--add-opens=java.base/java.lang=ALL-UNNAMED",
                "--add-opens=java.base/java.util=ALL-UNNAMED",
                "-XX:+UseG1GC",
                // Otherwise measurements would pay for growing the heap and faulting it in.
                "-Xms" + (HEAP_MIB + extraHeapMib) + "m",
                "-Xmx" + (HEAP_MIB + extraHeapMib) + "m",
                "-XX:+AlwaysPreTouch"));
        command.addAll(arguments.suite.jvmFlags());
        Arrays.stream(arguments.get(Arguments.JVM).split(" ")).filter(flag -> !flag.isEmpty()).forEach(command::add);
        return command;
    }
}
