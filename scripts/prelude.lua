-- Numbers are doubles, exact below 2^53. They are written with '%d', because '..'
-- keeps only 14 digits. miniredis miscompiles 'a, b = b, a', and gives a table with
-- one large positive index that many cells, so caches are indexed by negated numbers.
-- Text is read with "+ 0", which parses it once where tonumber does so twice.
local call, format, match = redis.call, string.format, string.match
local min, ceil = math.min, math.ceil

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

-- algorithms[letter]() builds an algorithm when a batch needs it. Each has these functions
-- of a key's state s, whose usage is s.units and s.part:
--   advance(ask, value, key)  makes s from the stored value, less what has stopped counting.
--                             Sets s.restamped if the clock stepped back, and s.bad if it cannot read.
--   add(s, ask, cost, at)     charges cost as of a time that is not after now.
--   refund(s, ask)            gives back up to ask.cost of the charge made at ask.at.
--   save(s, ask)              returns the value to store, and the microseconds it counts for.
--   take_rate(s, ask, admitted)  only where s has a rate, and it is not ask.count.
--   raise(s, ask, at)         only where usage has parts of a unit.
--   wait(s, ask, room), trace(s) only where the state is too long to send.
-- Each makes s with all its usual fields at once, because growing a table is slow.
local algorithms = {}

local function credit(s, cost)
  if cost > s.units then
    s.units, s.part = 0, 0
  else
    s.units = s.units - cost
  end
end

