package io.siltstone.flink;

import org.apache.flink.util.FlinkRuntimeException;

/** A failure of the store, such as a full disk or a damaged file. The message names the cause. */
public final class SiltstoneException extends FlinkRuntimeException {
    private static final long serialVersionUID = 1L;

    public SiltstoneException(String message) {
        super(message);
    }

    SiltstoneException(String message, Throwable cause) {
        super(message, cause);
    }
}
