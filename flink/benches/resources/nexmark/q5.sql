-- The auctions with the most bids in each sliding window.
WITH counts AS (
    SELECT auction, COUNT(*) AS bids, window_start AS opens, window_end AS closes
    FROM TABLE(HOP(TABLE bid, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
    GROUP BY auction, window_start, window_end
)
SELECT c.auction, c.bids
FROM counts c
JOIN (SELECT MAX(bids) AS most, opens, closes FROM counts GROUP BY opens, closes) m
ON c.opens = m.opens AND c.closes = m.closes AND c.bids >= m.most
