-- The bids in one category, each with its auction.
SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.ts, b.extra, a.itemName, a.description, a.initialBid,
    a.reserve, a.ts AS auctionTs, a.expires, a.seller, a.category, a.extra AS auctionExtra
FROM bid b JOIN auction a ON b.auction = a.id
WHERE a.category = 10
