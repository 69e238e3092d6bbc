-- Stores entries. Times are microseconds since the Unix epoch.
--
--   KEYS[1]  a hash of "LENGTH:LIMIT" and the key, to "set_at until keep_until count burst reason". A count of -1
--            is unlimited, and a removal ends when it is set. The field "latest" has the number of the last change.
--   KEYS[2]  the fields, scored by the number of their last change. That is its time, or else one more than the last.
--   KEYS[3]  the fields, scored by keep_until
--   KEYS[4]  each number that was the latest in the last ten minutes, scored by when it stopped being so
--   ARGV     'change', to date the entry now, or 'restore', to keep its times; then fields and values
--
-- Returns the last value that it stored, and the number of the latest change.
local entries, changes, ends, history = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local function text(n) return ('%d'):format(n) end
local function parse(value)
  local set_at, lasts_until, keep_until, rest = (value or '0 0 0 '):match('^(%d+) (%d+) (%d+) (.*)$')
  return set_at + 0, lasts_until + 0, keep_until + 0, rest
end

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local latest, value = (redis.call('HGET', entries, 'latest') or 0) + 0, ''
redis.call('ZREMRANGEBYSCORE', history, '0', text(now - 600e6))
redis.call('ZADD', history, text(now), text(latest))

for _, field in ipairs(redis.call('ZRANGEBYSCORE', ends, '0', text(now), 'LIMIT', '0', '100')) do
  redis.call('HDEL', entries, field)
  redis.call('ZREM', changes, field)
  redis.call('ZREM', ends, field)
end

for i = 2, #ARGV, 2 do
  local field = ARGV[i]
  local old_set_at, _, old_keep_until = parse(redis.call('HGET', entries, field))
  local set_at, lasts_until, keep_until, rest = parse(ARGV[i + 1])
  local number = math.max(now, latest + 1)
  if ARGV[1] == 'change' then
    local dated = math.max(number, old_set_at + 1)
    lasts_until = dated + lasts_until - set_at
    set_at, keep_until = dated, lasts_until
  end
  if set_at > old_set_at then
    latest, keep_until = number, math.max(keep_until, old_keep_until)
    value = ('%d %d %d '):format(set_at, lasts_until, keep_until) .. rest
    redis.call('HSET', entries, field, value, 'latest', text(latest))
    redis.call('ZADD', changes, text(latest), field)
    redis.call('ZADD', ends, text(keep_until), field)
  end
end

local last = redis.call('ZRANGE', ends, '-1', '-1', 'WITHSCORES')[2] or now
for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, text(math.max(last - now, 0) / 1e6 + 3600)) end
return {value, text(latest)}
