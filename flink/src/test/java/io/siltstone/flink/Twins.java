package io.siltstone.flink;

import static io.siltstone.flink.Slot.ROCKSDB;
import static io.siltstone.flink.Slot.SILTSTONE;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.state.StateTtlConfig;

/** Siltstone beside RocksDB, which is given the same operations and says what Siltstone should hold. */
final class Twins {
    final Operator reference;

    /** Tests replace it when they restore. */
    Operator subject;

    private long seed;

    Twins(Slot slot) throws Exception {
        this(slot, StateTtlConfig.DISABLED, 0);
    }

    Twins(Slot slot, StateTtlConfig ttl, long seed) throws Exception {
        reference = new Operator(slot.open(ROCKSDB, List.of()), ttl);
        subject = new Operator(slot.open(SILTSTONE, List.of()), ttl);
        this.seed = seed << 32;
    }

    /** Runs new operations on both, and returns what they should hold now. It leaves the subject unscanned. */
    Map<String, Object> run(int operations) throws Exception {
        seed++;
        assertThat(subject.run(seed, operations)).isEqualTo(reference.run(seed, operations));
        return reference.contents();
    }
}
