-- The average winning price in each category.
SELECT category, AVG(winning) AS average
FROM (
    SELECT a.category, MAX(b.price) AS winning
    FROM auction a JOIN bid b ON a.id = b.auction
    WHERE b.ts BETWEEN a.ts AND a.expires
    GROUP BY a.id, a.category
)
GROUP BY category
