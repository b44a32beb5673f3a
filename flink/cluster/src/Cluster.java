package io.siltstone.cluster;

import static io.siltstone.cluster.Checks.check;

import java.io.IOException;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;

/** A standalone session cluster on loopback: one JobManager process and two TaskManager processes. */
final class Cluster implements AutoCloseable {
    static final String HOST = "127.0.0.1";

    private static final int TASK_MANAGERS = 2;
    private static final ObjectMapper JSON = new ObjectMapper();
    /** The distribution's start scripts would derive the memory sizes; short intervals only save waiting. */
    private static final String CONFIGURATION = """
            jobmanager.rpc.address: %1$s
            jobmanager.bind-host: %1$s
            taskmanager.host: %1$s
            taskmanager.bind-host: %1$s
            rest.address: %1$s
            rest.bind-address: %1$s
            rest.port: %2$d
            jobmanager.rpc.port: %3$d
            execution.state-recovery.from-local: %4$b
            taskmanager.numberOfTaskSlots: 2
            taskmanager.load-balance.mode: SLOTS
            taskmanager.cpu.cores: 2
            taskmanager.memory.framework.heap.size: 128m
            taskmanager.memory.framework.off-heap.size: 128m
            taskmanager.memory.task.heap.size: 384m
            taskmanager.memory.task.off-heap.size: 0m
            taskmanager.memory.network.min: 64m
            taskmanager.memory.network.max: 64m
            taskmanager.memory.managed.size: 256m
            taskmanager.memory.jvm-metaspace.size: 256m
            taskmanager.memory.jvm-overhead.min: 192m
            taskmanager.memory.jvm-overhead.max: 192m
            heartbeat.interval: 500ms
            metrics.fetcher.update-interval: 500ms
            web.refresh-interval: 100ms
            """;

    private final HttpClient http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private final List<Process> processes = new ArrayList<>();
    private final String home;
    private final Path directory;
    private final int restPort;
    private int launched;

    Cluster(String home, boolean localRecovery) throws IOException {
        this.home = home;
        InetAddress host = InetAddress.getByName(HOST);
        try (ServerSocket rest = new ServerSocket(0, 1, host); ServerSocket rpc = new ServerSocket(0, 1, host)) {
            restPort = rest.getLocalPort();
            directory = Files.createDirectory(Path.of(home, localRecovery ? "local" : "remote"));
            Files.writeString(
                    directory.resolve("config.yaml"),
                    CONFIGURATION.formatted(HOST, restPort, rpc.getLocalPort(), localRecovery));
        }
    }

    int restPort() {
        return restPort;
    }

    void start() throws Exception {
        launch("jm", "org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint");
        // A TaskManager that finds no JobManager waits ten seconds before it tries again.
        awaitTaskManagers(0);
        for (int i = 0; i < TASK_MANAGERS; i++) {
            launchTaskManager();
        }
        awaitTaskManagers(TASK_MANAGERS);
    }

    /** Sends SIGKILL to a TaskManager, and starts another once the JobManager has missed it. */
    void killAndReplace(long pid) throws Exception {
        Process victim = processes.stream().filter(process -> process.pid() == pid).findAny().orElseThrow();
        processes.remove(victim);
        victim.destroyForcibly().waitFor();
        awaitTaskManagers(TASK_MANAGERS - 1);
        launchTaskManager();
        awaitTaskManagers(TASK_MANAGERS);
    }

    private void launchTaskManager() throws IOException {
        launch("tm", "org.apache.flink.runtime.taskexecutor.TaskManagerRunner");
    }

    private void launch(String role, String mainClass) throws IOException {
        // Kept short: RocksDB makes a file name out of its whole path, and that may not exceed 255 bytes.
        Path own = Files.createDirectory(directory.resolve(role + "-" + launched++));
        ProcessBuilder builder = new ProcessBuilder(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-Xmx512m",
                // These processes live too briefly for the optimising compiler to pay.
                "-XX:TieredStopAtLevel=1",
                "-Djava.io.tmpdir=" + own,
                "-Dlog.file=" + own.resolve("log"),
                "-Dlog4j.configurationFile=" + Path.of(home, "log4j.properties"),
                "-cp", Path.of(home, "lib", "*").toString(),
                mainClass,
                "--configDir", directory.toString(),
                "-Dtaskmanager.resource-id=" + own.getFileName());
        builder.directory(own.toFile()).redirectErrorStream(true).redirectOutput(own.resolve("out").toFile());
        processes.add(builder.start());
    }

    private void awaitTaskManagers(int count) throws Exception {
        Checks.await(count + " TaskManagers", () -> {
            try {
                return JSON.readTree(send("GET", "/overview", null).body()).path("taskmanagers").asInt(-1) == count;
            } catch (ConnectException e) {
                return false;
            }
        });
    }

    JsonNode get(String path) throws Exception {
        return request("GET", path, null);
    }

    JsonNode request(String method, String path, Map<String, ?> body) throws Exception {
        HttpResponse<String> response = send(method, path, body);
        check(response.statusCode() / 100 == 2, "%s %s answered %s", method, path, response.body());
        return JSON.readTree(response.body());
    }

    private HttpResponse<String> send(String method, String path, Map<String, ?> body) throws Exception {
        // Every wait polls through here, so a crash in native code ends the run at once.
        for (Process process : processes) {
            check(process.isAlive(), "A process of the cluster in %s has died: %s", directory, process);
        }
        HttpRequest request = HttpRequest.newBuilder(URI.create("http://" + HOST + ":" + restPort + path))
                .timeout(Checks.PATIENCE)
                .method(method, HttpRequest.BodyPublishers.ofString(body == null ? "" : JSON.writeValueAsString(body)))
                .build();
        return http.send(request, HttpResponse.BodyHandlers.ofString());
    }

    @Override
    public void close() {
        processes.forEach(process -> process.destroyForcibly().onExit().join());
    }
}
