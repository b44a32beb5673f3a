-- The winning bid of each auction. The join emits in no fixed order, so b.extra is added to break ties.
SELECT id, itemName, description, initialBid, reserve, ts, expires, seller, category, extra,
    auction, bidder, price, bidTs, bidExtra
FROM (
    SELECT a.*, b.auction, b.bidder, b.price, b.ts AS bidTs, b.extra AS bidExtra,
        ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.ts, b.extra) AS place
    FROM auction a JOIN bid b ON a.id = b.auction
    WHERE b.ts BETWEEN a.ts AND a.expires
)
WHERE place <= 1
