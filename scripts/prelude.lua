-- Every script starts here. ARGV[2] is the time in microseconds, or '' for the server's.
--
-- The reply is lines of text: the time, and any note from the writer; the value that was read from each key
-- ('!' if it is unreadable); and two bytes for each 'allow' that was denied: the number of its last
-- claim, and how many of its run passed first. From the values the client works out every decision.
--
-- Numbers are doubles, exact below 2^53. They are written with '%d', because '..'
-- keeps only 14 digits. miniredis miscompiles 'a, b = b, a', and gives a table with
-- one large positive index that many cells, so caches are indexed by negated numbers.
-- Text is read with "+ 0", which parses it once where tonumber does so twice.
--
-- Redis runs all this afresh for each batch, and most batches hold one claim. Each table, each
-- function and each outer local that a function uses is an allocation, of about 1% of the whole.
local KEYS, ARGV = KEYS, ARGV

local tested = ARGV[2] ~= ''
local now, now_text
if tested then
  now, now_text = ARGV[2] + 0, ARGV[2]
else
  local time = redis.pcall('TIME')
  if time.err then
    return redis.error_reply('NOPERM the TIME command was refused (an ACL user needs +time): ' .. time.err)
  end
  local seconds, micros = time[1], time[2]
  now, now_text = seconds * 1e6 + micros, seconds .. (#micros == 6 and '' or ('0'):rep(6 - #micros)) .. micros
end

-- Returns each key's value: false if there is none, and '!' if it is not a string.
local function read(keys)
  if not keys[2] then
    local value = redis.pcall('GET', keys[1])
    if not value or not value.err then return {value} end
  end
  local values, absent = redis.call('MGET', unpack(keys)), {}
  for k = 1, #keys do
    if not values[k] then absent[#absent + 1] = keys[k] end
  end
  if absent[1] and redis.call('EXISTS', unpack(absent)) > 0 then -- MGET passes over a key of another type
    for k = 1, #keys do
      if not values[k] and redis.call('EXISTS', keys[k]) == 1 then values[k] = '!' end
    end
  end
  return values
end

-- Returns the seconds for which to store usage that lasts some microseconds, or false to keep the key's
-- expiry. A key outlives its usage a little, or by more if a test's clock may be standing still.
local function lifetime(s, lasts)
  if s.lasts_as_long and not tested then return false end
  local seconds = lasts < 100 * 365 * 86400e6 and lasts / 1e6 or 100 * 365 * 86400
  local whole = seconds - seconds % 1
  return whole + (whole < seconds and 1 or 0) + (tested and 10 or 1)
end

-- Returns how many of a run of equal claims pass.
local function turns(s, room, room_part, cost, run)
  room = room - s.units - (s.part > room_part and 1 or 0)
  if room < 0 then return 0 end
  if room >= cost * (run - 1) then return run end
  return math.floor(room / cost) + 1
end

