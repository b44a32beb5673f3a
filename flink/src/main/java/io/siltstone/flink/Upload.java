package io.siltstone.flink;

import org.apache.flink.runtime.checkpoint.filemerging.FileMergingSnapshotManager;
import org.apache.flink.runtime.state.PlaceholderStreamStateHandle;
import org.apache.flink.runtime.state.StreamStateHandle;

/**
 * A file in checkpoint storage.
 *
 * @param record what {@link Native#pack} returned for it
 */
record Upload(StreamStateHandle handle, byte[] record) {
    /** What a later checkpoint lists. The real handle would be deleted with that checkpoint if it were aborted. */
    StreamStateHandle placeholder() {
        boolean merged = FileMergingSnapshotManager.isFileMergingHandle(handle);
        return new PlaceholderStreamStateHandle(handle.getStreamStateHandleID(), handle.getStateSize(), merged);
    }
}
