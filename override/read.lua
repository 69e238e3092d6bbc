-- Reads up to ARGV[2] entries that changed after change number ARGV[1]; write.lua describes the keys.
-- Returns the time, the number of the latest change and of the last one read, and then fields and values.
-- The rest of ARGV are changes that the caller knows were made. If one is not on record, the last read is 'lost'.
local time = redis.call('TIME')
local latest = redis.call('HGET', KEYS[1], 'latest') or '0'
local reply = {('%d'):format(time[1] * 1e6 + time[2]), latest, latest}
for i = 3, #ARGV do
  if ARGV[i] ~= latest and not redis.call('ZSCORE', KEYS[4], ARGV[i]) then return {reply[1], latest, 'lost'} end
end
if latest == ARGV[1] then return reply end

local changed = redis.call('ZRANGEBYSCORE', KEYS[2], '(' .. ARGV[1], '+inf', 'WITHSCORES', 'LIMIT', '0', ARGV[2])
if #changed == 2 * ARGV[2] then reply[3] = ('%d'):format(changed[#changed] + 0) end
for i = 1, #changed, 2 do
  reply[i + 3], reply[i + 4] = changed[i], redis.call('HGET', KEYS[1], changed[i]) or ''
end
return reply
