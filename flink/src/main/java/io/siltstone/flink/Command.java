package io.siltstone.flink;

/**
 * The codes of what a {@link Channel} sends. All but the two for the first timer are followed by a row, and then by
 * their arguments. A field is an int and that many bytes. An item is a serialized value; in a map, a byte follows it
 * that says whether it is null.
 */
final class Command {
    /** An item field. */
    static final int PUT = 0;

    static final int CLEAR = 1;
    /** A count, and that many item fields. */
    static final int APPEND = 2;
    /** The same. */
    static final int REPLACE_LIST = 3;
    /** A field with the namespace to whose list the row's elements move. */
    static final int MOVE_LIST = 4;
    /** A count, and that many pairs of a map key field and an item field. */
    static final int MAP_PUT = 5;
    /** A map key field. */
    static final int MAP_REMOVE = 6;
    /** A timestamp. */
    static final int SET_TIMER = 7;
    /** The same. */
    static final int CANCEL_TIMER = 8;

    static final int POP_TIMER = 9;
    /** Replies with the item. */
    static final int GET = 10;
    /** Replies with a handle on further batches or zero, and a batch: a count and that many items. */
    static final int READ_LIST = 11;
    /** A map key field. Replies with the item. */
    static final int MAP_GET = 12;
    /** A map key field. The reply is empty. */
    static final int MAP_CONTAINS = 13;
    /**
     * The most entries to give, and a field with the least map key. Replies with whether there are more, a count, and
     * that many pairs of a map key field and an item or timer field.
     */
    static final int MAP_SCAN = 14;
    /** Replies with the serialized timer. */
    static final int FIRST_TIMER = 15;

    private Command() {}
}
