package io.siltstone.flink;

import static io.siltstone.flink.Slot.SILTSTONE;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.flink.api.common.state.MapState;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Flink writes to a map while it iterates, and never closes an iterator. */
class MapIterationTest {
    @AutoClose
    private final Slot slot = new Slot();

    private Operator operator;
    private MapState<String, String> map;

    @BeforeEach
    void open() throws Exception {
        operator = slot.start(SILTSTONE);
        map = operator.map;
        operator.select("key");
    }

    @ParameterizedTest
    @ValueSource(ints = {1, 10, 5_000})
    void eachEntryIsVisitedOnceThroughWritesRemovalsAndCompactions(int size) throws Exception {
        List<String> keys = fill(size);
        Map<String, String> expected = new HashMap<>();
        List<String> visited = new ArrayList<>();
        for (var entries = map.iterator(); entries.hasNext(); ) {
            Map.Entry<String, String> entry = entries.next();
            assertThat(entry.getValue()).isEqualTo("value " + entry.getKey());
            switch (visited.size() % 4) {
                case 0 -> entries.remove();
                case 1 -> map.remove(entry.getKey());
                case 2 -> {
                    assertThat(entry.setValue("set")).isEqualTo("value " + entry.getKey());
                    expected.put(entry.getKey(), "set");
                }
                default -> {
                    map.put(entry.getKey(), null);
                    expected.put(entry.getKey(), null);
                }
            }
            if (visited.size() % 2_000 == 5) {
                operator.compact();
            }
            visited.add(entry.getKey());
        }
        assertThat(visited).isEqualTo(keys);
        Map<String, String> left = new HashMap<>();
        map.entries().forEach(entry -> left.put(entry.getKey(), entry.getValue()));
        assertThat(left).isEqualTo(expected);
    }

    @Test
    void anIteratorStaysWithItsKey() throws Exception {
        List<String> keys = fill(3_000);
        Iterator<Map.Entry<String, String>> entries = map.iterator();
        operator.select("other");
        map.put(keys.get(0), "other");
        List<String> visited = new ArrayList<>();
        while (entries.hasNext()) {
            visited.add(entries.next().getKey());
            entries.remove();
            assertThat(map.keys()).containsExactly(keys.get(0));
        }
        assertThat(visited).isEqualTo(keys);
        operator.select("key");
        assertThat(map.isEmpty()).isTrue();
    }

    @Test
    void anEntryOutlivesItsIterator() throws Exception {
        List<String> keys = fill(3_000);
        List<Map.Entry<String, String>> kept = new ArrayList<>();
        map.entries().forEach(kept::add);
        map.clear();
        assertThat(kept.stream().map(Map.Entry::getKey).toList()).isEqualTo(keys);
        assertThat(kept).allMatch(entry -> entry.getValue().equals("value " + entry.getKey()));
    }

    @Test
    void abandonedIteratorsPinNoFile() throws Exception {
        fill(3_000);
        operator.compact();
        Iterator<String> abandoned = map.keys().iterator();
        abandoned.next();
        map.clear();
        operator.compact();
        assertThat(slot.gauge("fileBytes")).isZero();
    }

    @Test
    void keysCanBeListedWhileTheirStateChanges() throws Exception {
        List<String> keys = IntStream.range(0, 3_000).mapToObj(Operator::key).toList();
        for (String key : keys) {
            operator.select(key);
            map.putAll(Map.of("a", "1", "b", "2"));
        }
        List<String> visited = new ArrayList<>();
        try (Stream<String> listed = operator.backend.getKeys("map", "")) {
            listed.forEach(key -> {
                visited.add(key);
                operator.select(key);
                map.clear();
            });
        }
        assertThat(visited).hasSameSizeAs(keys);
        assertThat(new HashSet<>(visited)).isEqualTo(new HashSet<>(keys));
        assertThat(operator.rows()).isZero();
    }

    /** Returns the map's keys in the order of their bytes. */
    private List<String> fill(int size) throws Exception {
        List<String> keys = IntStream.range(0, size).mapToObj("%05d"::formatted).toList();
        for (String key : keys) {
            map.put(key, "value " + key);
        }
        return keys;
    }
}
