package io.siltstone.flink;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.IntStream;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;

/**
 * What was done to the state in {@code golden/format-1}, and what must therefore be in it. No backend takes part here.
 * The fixtures never change, so neither may the answers of this class.
 */
final class GoldenHistory {
    static final int KEY_GROUPS = 128;
    static final int ROUNDS = 3;
    static final Duration TTL = Duration.ofSeconds(10);

    /** Timers up to this time have fired. */
    static final long FIRED_UNTIL_MS = -700;

    /** One long value in a state of its own. Beside it the garbage is too little for compaction to merge the rounds. */
    static final String BALLAST = "b".repeat(200_000);

    static final String BALLAST_KEY = "ballast";
    static final List<Table> TABLES = tables();

    enum Kind { VALUE, LIST, MAP, REDUCING, AGGREGATING, TIMERS }

    /** Each removal comes before the round's addition. Only maps and timers are pruned. */
    enum Change { NONE, ADD, CLEAR, REPLACE, PRUNE }

    /** A state or a timer queue. */
    record Table(String name, Kind kind, boolean expires, boolean windowed) {
        List<Row> rows() {
            List<Object> namespaces = windowed
                    ? List.of(new TimeWindow(-60, 0), new TimeWindow(0, 60))
                    : List.of(VoidNamespace.INSTANCE);
            return IntStream.range(0, 16).boxed()
                    .flatMap(number -> IntStream.range(0, namespaces.size())
                            .mapToObj(window -> new Row(this, number, window, namespaces.get(window))))
                    .toList();
        }

        /** These three are large enough for a dictionary. */
        boolean isBulky() {
            return windowed && (expires ? kind == Kind.LIST || kind == Kind.MAP : kind == Kind.VALUE);
        }
    }

    record Row(Table table, int number, int window, Object namespace) {
        String key() {
            return "key " + number;
        }

        /** Every change of the second round meets every change of the third. */
        Change change(int round) {
            return switch (round) {
                case 0 -> Change.ADD;
                case 1 -> List.of(Change.NONE, Change.ADD, Change.CLEAR, Change.REPLACE).get((number + window) % 4);
                default -> List.of(Change.NONE, Change.ADD, Change.CLEAR, Change.PRUNE).get(number / 4);
            };
        }

        String text(int round) {
            int repeats = table.isBulky() && round == 0 ? 24 + number : 0;
            return "é," + number + "/" + window + "/" + round + " silt settles into stone".repeat(repeats);
        }

        List<String> elements(int round) {
            return List.of(text(round), "");
        }

        Map<String, String> entries(int round) {
            Map<String, String> entries = new TreeMap<>();
            entries.put("latest", "of round " + round);
            entries.put("null " + round, null);
            entries.put("text " + round, text(round));
            return entries;
        }

        String prunedMapKey() {
            return "text 0";
        }

        /** No two timers of a queue share a time. Pruning deletes that of the first round. */
        long timerMs(int round) {
            return (round - 1) * 1_000L + number * 50L + window;
        }
    }

    record Timer(long timeMs, String key, Object namespace) {}

    private GoldenHistory() {}

    static long timeMs(int round) {
        return 1_800_000_000_000L + round * 1_000L;
    }

    /** What reading a row of a state returns at the given time, or null if it is empty. */
    static Object expected(Row row, long nowMs) {
        List<Integer> rounds = roundsSinceCleared(row);
        List<Integer> live = rounds.stream()
                .filter(round -> !row.table().expires() || nowMs < timeMs(round) + TTL.toMillis())
                .toList();
        if (live.isEmpty()) {
            return null;
        }
        // Each addition renews the whole of a reduced or aggregated value.
        String joined = String.join("", rounds.stream().map(row::text).toList());
        return switch (row.table().kind()) {
            case VALUE -> row.text(live.get(live.size() - 1));
            case LIST -> live.stream().flatMap(round -> row.elements(round).stream()).toList();
            case MAP -> {
                Map<String, String> entries = new TreeMap<>();
                live.forEach(round -> entries.putAll(row.entries(round)));
                if (row.change(ROUNDS - 1) == Change.PRUNE) {
                    entries.remove(row.prunedMapKey());
                }
                yield entries;
            }
            case REDUCING -> joined;
            case AGGREGATING -> (long) joined.length();
            case TIMERS -> throw new IllegalArgumentException(row.table().name() + " is no state");
        };
    }

    static List<Timer> pendingTimers(Row row) {
        return roundsSinceCleared(row).stream()
                .filter(round -> round > 0 || row.change(ROUNDS - 1) != Change.PRUNE)
                .filter(round -> row.timerMs(round) > FIRED_UNTIL_MS)
                .map(round -> new Timer(row.timerMs(round), row.key(), row.namespace()))
                .toList();
    }

    private static List<Integer> roundsSinceCleared(Row row) {
        List<Integer> rounds = new ArrayList<>();
        for (int round = 0; round < ROUNDS; round++) {
            Change change = row.change(round);
            if (change == Change.CLEAR || change == Change.REPLACE) {
                rounds.clear();
            }
            if (change == Change.ADD || change == Change.REPLACE) {
                rounds.add(round);
            }
        }
        return rounds;
    }

    private static List<Table> tables() {
        List<Table> tables = new ArrayList<>();
        for (Kind kind : List.of(Kind.VALUE, Kind.LIST, Kind.MAP, Kind.REDUCING, Kind.AGGREGATING)) {
            tables.add(new Table(kind.name(), kind, false, false));
            tables.add(new Table(kind + " with TTL", kind, true, false));
            tables.add(new Table(kind + " in windows", kind, false, true));
            tables.add(new Table(kind + " in windows with TTL", kind, true, true));
        }
        // Flink's timer service tells the two kinds apart by these names alone.
        tables.add(new Table("_timer_state/event_window-timers", Kind.TIMERS, false, true));
        tables.add(new Table("_timer_state/processing_user-timers", Kind.TIMERS, false, false));
        return List.copyOf(tables);
    }
}
