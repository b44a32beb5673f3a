package io.siltstone.flink.benches.nexmark;

import java.nio.charset.StandardCharsets;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.apache.flink.connector.datagen.source.GeneratorFunction;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;

/** Nexmark's events with its default proportions, skew and sizes. An event follows from its number alone. */
final class Generator implements GeneratorFunction<Long, RowData> {
    private static final long serialVersionUID = 1;

    /** Each round of events is one person, then three auctions, then 46 bids. */
    private static final int ROUND = 50;
    private static final int AUCTIONS_PER_ROUND = 3;
    private static final int PERSON_BYTES = 200;
    private static final int AUCTION_BYTES = 500;
    private static final int BID_BYTES = 100;
    /** One in so many choices is not the hot one. */
    private static final int COLD_AUCTIONS = 2;
    private static final int COLD_PEOPLE = 4;
    private static final int COLD_CHANNELS = 2;
    /** The hot auction or person changes after so many new ones. */
    private static final int HOT_SPAN = 100;
    private static final int HOT_CHANNELS = 4;
    private static final int ACTIVE_PEOPLE = 1000;
    private static final int OPEN_AUCTIONS = 100;
    /** Events may refer to so many people and auctions that are yet to come. */
    private static final int LEAD = 10;
    private static final long FIRST_ID = 1000;
    private static final long FIRST_CATEGORY = 10;
    private static final int CATEGORIES = 5;
    private static final int PRICE_STEPS = 1000;
    private static final long START_MS = 1_700_000_000_000L;

    /** Strings are slices of this, which is too large for a block's compression to find repeats. */
    private static final byte[] LETTERS = letters(4 << 20);
    private static final StringData[] CHANNELS = strings("channel-%d");
    private static final StringData[] URLS = strings("https://www.example.com/%2$s/item.htm?query=1&channel_id=%1$d");
    /** Prices are log-uniform over six decades. A power per bid would be most of the generator's cost. */
    private static final long[] PRICES = IntStream.rangeClosed(0, PRICE_STEPS)
            .mapToLong(step -> Math.round(100 * StrictMath.pow(10, 6.0 * step / PRICE_STEPS)))
            .toArray();

    private final int eventsPerSecond;

    Generator(int eventsPerSecond) {
        this.eventsPerSecond = eventsPerSecond;
    }

    @Override
    public RowData map(Long number) {
        var random = new SplittableRandom(number);
        long lastPerson = number / ROUND;
        int offset = (int) (number % ROUND);
        long lastAuction = lastPerson * AUCTIONS_PER_ROUND + Math.min(offset, AUCTIONS_PER_ROUND) - 1;
        long timeMs = START_MS + durationMs(number);
        TimestampData time = TimestampData.fromEpochMillis(timeMs);
        if (offset == 0) return GenericRowData.of(0, person(random, lastPerson), null, null, time);
        if (offset <= AUCTIONS_PER_ROUND) {
            return GenericRowData.of(1, null, auction(random, lastAuction, lastPerson, timeMs), null, time);
        }
        return GenericRowData.of(2, null, null, bid(random, lastAuction, lastPerson), time);
    }

    private static RowData person(SplittableRandom random, long id) {
        int name = 11;
        int email = 14;
        int card = 19;
        int city = 9;
        int state = 2;
        return GenericRowData.of(FIRST_ID + id, text(random, name), text(random, email), text(random, card),
                text(random, city), text(random, state),
                padding(random, PERSON_BYTES - Long.BYTES - name - email - card - city - state));
    }

    private RowData auction(SplittableRandom random, long id, long lastPerson, long timeMs) {
        int name = random.nextInt(3, 20);
        int description = random.nextInt(3, 100);
        long initialBid = price(random);
        long meanLengthMs = durationMs(OPEN_AUCTIONS * ROUND / AUCTIONS_PER_ROUND);
        long expiresMs = timeMs + 1 + random.nextLong(Math.max(2 * meanLengthMs, 1));
        return GenericRowData.of(FIRST_ID + id, text(random, name), text(random, description), initialBid,
                initialBid + price(random), TimestampData.fromEpochMillis(expiresMs),
                pick(random, lastPerson, ACTIVE_PEOPLE, COLD_PEOPLE, 0), FIRST_CATEGORY + random.nextInt(CATEGORIES),
                padding(random, AUCTION_BYTES - 6 * Long.BYTES - name - description));
    }

    /** As in Nexmark, the channel and the URL come on top of the bid's nominal size. */
    private static RowData bid(SplittableRandom random, long lastAuction, long lastPerson) {
        int channel = random.nextInt(random.nextInt(COLD_CHANNELS) > 0 ? HOT_CHANNELS : CHANNELS.length);
        return GenericRowData.of(pick(random, lastAuction, OPEN_AUCTIONS, COLD_AUCTIONS, 0),
                pick(random, lastPerson, ACTIVE_PEOPLE, COLD_PEOPLE, 1), price(random), CHANNELS[channel],
                URLS[channel], padding(random, BID_BYTES - 4 * Long.BYTES));
    }

    /** The hot id, or else a recent one. The offset keeps hot bidders apart from hot sellers. */
    private static long pick(SplittableRandom random, long last, int recent, int coldOneIn, int hotOffset) {
        if (random.nextInt(coldOneIn) > 0) return FIRST_ID + last / HOT_SPAN * HOT_SPAN + hotOffset;
        return FIRST_ID + random.nextLong(Math.max(last + 1 - recent, 0), last + 1 + LEAD);
    }

    private static long price(SplittableRandom random) {
        int step = random.nextInt(PRICE_STEPS);
        return random.nextLong(PRICES[step], PRICES[step + 1]);
    }

    private long durationMs(long events) {
        return events * 1000 / eventsPerSecond;
    }

    private static StringData padding(SplittableRandom random, int meanBytes) {
        return text(random, random.nextInt(meanBytes - meanBytes / 5, meanBytes + meanBytes / 5 + 1));
    }

    private static StringData text(SplittableRandom random, int length) {
        return StringData.fromBytes(LETTERS, random.nextInt(LETTERS.length - length), length);
    }

    private static byte[] letters(int count) {
        var random = new SplittableRandom(count);
        byte[] letters = new byte[count];
        for (int i = 0; i < count; i++) letters[i] = (byte) random.nextInt('a', 'z' + 1);
        return letters;
    }

    /** One string per channel. The format may use the channel's number and a path. */
    private static StringData[] strings(String format) {
        return IntStream.range(0, 10_000)
                .mapToObj(channel -> format.formatted(channel, text(new SplittableRandom(channel), 13)))
                .map(string -> StringData.fromBytes(string.getBytes(StandardCharsets.UTF_8)))
                .toArray(StringData[]::new);
    }
}
