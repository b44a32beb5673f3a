-- People who opened an auction in the period in which they joined.
SELECT p.id, p.name, p.opens
FROM (
    SELECT id, name, window_start AS opens, window_end AS closes
    FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(ts), INTERVAL '10' SECOND))
    GROUP BY id, name, window_start, window_end
) p
JOIN (
    SELECT seller, window_start AS opens, window_end AS closes
    FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(ts), INTERVAL '10' SECOND))
    GROUP BY seller, window_start, window_end
) a ON p.id = a.seller AND p.opens = a.opens AND p.closes = a.closes
