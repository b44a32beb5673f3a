package io.siltstone.flink;

import io.siltstone.flink.UploadLedger.Attempt;
import java.io.IOException;
import java.util.UUID;
import java.util.concurrent.RunnableFuture;
import org.apache.flink.core.fs.CloseableRegistry;
import org.apache.flink.runtime.checkpoint.CheckpointOptions;
import org.apache.flink.runtime.checkpoint.SnapshotType.SharingFilesStrategy;
import org.apache.flink.runtime.state.CheckpointStreamFactory;
import org.apache.flink.runtime.state.KeyedBackendSerializationProxy;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.apache.flink.runtime.state.LocalRecoveryConfig;
import org.apache.flink.runtime.state.SnapshotResult;
import org.apache.flink.runtime.state.StateBackend.KeyedStateBackendParameters;

/** Starts checkpoints and native savepoints, and decides what each may share. */
final class Checkpointer {
    private final Checkpoint.Source source;
    private final boolean incremental;

    Checkpointer(
            KeyedStateBackendParameters<?> parameters,
            Store store,
            UploadLedger ledger,
            Transfers transfers,
            boolean incremental) {
        LocalRecoveryConfig local = parameters.getEnv().getTaskStateManager().createLocalRecoveryConfig();
        this.source = new Checkpoint.Source(
                UUID.randomUUID(), parameters.getKeyGroupRange(), store.directory(), local, ledger, transfers);
        this.incremental = incremental;
    }

    UploadLedger ledger() {
        return source.ledger();
    }

    /** The synchronous phase. It takes over {@code snapshot}. */
    RunnableFuture<SnapshotResult<KeyedStateHandle>> begin(
            long id,
            Handle snapshot,
            KeyedBackendSerializationProxy<?> serializers,
            CheckpointStreamFactory streams,
            CheckpointOptions options,
            CloseableRegistry cancellation)
            throws IOException {
        SharingFilesStrategy strategy = options.getCheckpointType().getSharingFilesStrategy();
        boolean shares = incremental && strategy != SharingFilesStrategy.NO_SHARING;
        boolean reuses = strategy == SharingFilesStrategy.FORWARD_BACKWARD;
        Attempt attempt = new Attempt(upload -> reuses && streams.couldReuseStateHandle(upload.placeholder()));
        if (shares) {
            ledger().begin(id, attempt);
        }
        return new Checkpoint(source, id, attempt, shares, snapshot, serializers, streams)
                .toAsyncSnapshotFutureTask(cancellation);
    }
}
