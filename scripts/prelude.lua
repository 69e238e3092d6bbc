-- Numbers are doubles, exact below 2^53. They are written with '%d', because '..'
-- keeps only 14 digits. miniredis miscompiles 'a, b = b, a', and gives a table with
-- one large positive index that many cells, so caches are indexed by negated numbers.
-- Text is read with "+ 0", which parses it once where tonumber does so twice.
local call, format, match = redis.call, string.format, string.match
local min, ceil = math.min, math.ceil

local ALLOW, PEEK, INSPECT, CHARGE, BACKFILL, REFUND, CANCEL, CREDIT, RESET = 0, 1, 2, 3, 4, 5, 6, 7, 8
local MAX_USAGE = 2e12

local now
if ARGV[1] ~= '' then
  now = ARGV[1] + 0
else
  local time = redis.pcall('TIME')
  if time.err then
    return redis.error_reply('NOPERM the TIME command was refused (an ACL user needs +time): ' .. time.err)
  end
  now = time[1] * 1e6 + time[2]
end

-- algorithms[n]() builds algorithm n when a batch needs it. Each has these functions
-- of a key's state s, whose usage is s.units and s.part:
--   advance(ask, value, key)  makes s from the stored value, less what has stopped counting.
--                             Sets s.changed if it restamps, and s.bad if it cannot read.
--   add(s, ask, cost, at)     charges cost as of a time that is not after now.
--   refund(s, ask)            gives back up to ask.cost of the charge made at ask.at.
--   save(s, ask)              returns the value to store, and the microseconds it counts for.
-- Each makes s with all its usual fields at once, because growing a table is slow.
local algorithms = {}

-- These verbs may carry a Count that is out of date, so a bucket does not take it up.
local function keeps_rate(ask) return ask.verb == INSPECT or ask.verb == REFUND or ask.verb == CANCEL end

local function credit(s, cost)
  if cost > s.units then
    s.units, s.part = 0, 0
  else
    s.units = s.units - cost
  end
end

