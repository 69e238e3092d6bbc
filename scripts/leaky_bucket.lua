-- Leaky bucket. Its level is kept and stored as a token bucket's is. What makes it a
-- queue is the room that comes with each ask: the claim must fit in the bucket, and
-- those ahead must drain within the time that the caller will wait.
algorithms.l = function() return algorithms.t() end

