package io.siltstone.cluster;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.LongStream;

/** What the job must output, worked out from each key's whole history with no state and no Flink. */
final class Model {
    private final List<String> lines = new ArrayList<>();

    private Model() {}

    /** The State V2 operator is part of the job from event {@code v2From} until just before {@code v2To}. */
    static List<String> expected(LongStream ids, long v2From, long v2To) {
        Model model = new Model();
        ids.mapToObj(Event::of).collect(Collectors.groupingBy(Event::key)).forEach((key, events) -> {
            for (String name : List.of("ledger", "ttl-ledger")) {
                model.ledger(name, key, events);
                model.timers(name, key, events, Long.MAX_VALUE);
            }
            model.sliding(key, events);
            model.sessions(key, events);
            List<Event> seenByV2 = events.stream().filter(e -> e.id() >= v2From && e.id() < v2To).toList();
            model.asyncLedger(key, seenByV2);
            model.timers("v2", key, seenByV2, Event.watermarkAfter(v2To));
        });
        return model.lines;
    }

    private void ledger(String name, String key, List<Event> events) {
        for (int count = 1; count <= events.size(); count++) {
            List<Event> history = events.subList(0, count);
            long id = history.get(count - 1).id();
            long sum = history.stream().mapToLong(Event::id).sum();
            long meanTime = history.stream().mapToLong(Event::time).sum() / count;
            int cleared = (count - 1) / Ledger.LIST_LENGTH_MAX * Ledger.LIST_LENGTH_MAX;
            List<String> recent = history.stream().skip(cleared).map(Event::payload).toList();
            long watermark = Event.watermarkAfter(id / Event.BATCH * Event.BATCH);
            Map<Long, String> pending = payloadsByTime(history).tailMap(watermark - Ledger.DELAY_MS, false);
            lines.add(Results.line(name, key, id, count, sum, meanTime, recent.hashCode(), pending.hashCode()));
        }
    }

    private void asyncLedger(String key, List<Event> events) {
        for (int count = 1; count <= events.size(); count++) {
            lines.add(Results.line("v2", key, count, events.stream().limit(count).map(Event::id).toList().hashCode()));
        }
    }

    private void timers(String name, String key, List<Event> events, long watermark) {
        payloadsByTime(events).headMap(watermark - Ledger.DELAY_MS, true).forEach(
                (time, payload) -> lines.add(Results.line(name + "-timer", key, time + Ledger.DELAY_MS, payload)));
    }

    private void sliding(String key, List<Event> events) {
        Map<Long, Long> sums = new TreeMap<>();
        for (Event event : events) {
            long start = event.time() / Pipeline.SLIDE_MS * Pipeline.SLIDE_MS;
            sums.merge(start, event.id(), Long::sum);
            sums.merge(start - Pipeline.SLIDE_MS, event.id(), Long::sum);
        }
        sums.forEach((start, sum) ->
                lines.add(Results.line("sliding", key, start, start + 2 * Pipeline.SLIDE_MS, sum)));
    }

    private void sessions(String key, List<Event> events) {
        List<Event> sorted = events.stream().sorted(Comparator.comparingLong(Event::time)).toList();
        int first = 0;
        for (int next = 1; next <= sorted.size(); next++) {
            long end = sorted.get(next - 1).time() + Pipeline.SESSION_GAP_MS;
            if (next == sorted.size() || sorted.get(next).time() > end) {
                long sum = sorted.subList(first, next).stream().mapToLong(Event::id).sum();
                lines.add(Results.line("session", key, sorted.get(first).time(), end, sum));
                first = next;
            }
        }
    }

    private static TreeMap<Long, String> payloadsByTime(List<Event> events) {
        TreeMap<Long, String> payloads = new TreeMap<>();
        events.forEach(event -> payloads.put(event.time(), event.payload()));
        return payloads;
    }
}
