-- The number of bids in each of a bidder's sessions.
SELECT bidder, COUNT(*) AS bids,
    SESSION_START(ts, INTERVAL '10' SECOND) AS opens, SESSION_END(ts, INTERVAL '10' SECOND) AS closes
FROM bid
GROUP BY bidder, SESSION(ts, INTERVAL '10' SECOND)
