-- Concurrency. Stored as a sorted set: "id cost" for each holder, scored by when its slots lapse,
-- and "total", scored by minus the sum of their costs, so that it comes first.
--
-- It is only ever in a general batch. New scores wait in s.unwritten, so that most calls make one ZADD.
-- s.new is how many members those are expected to add.
local call = redis.call

local function blank()
  return {units = 0, part = 0, key = false, lapsed = false, unwritten = false, new = 0, changed = false, algorithm = false}
end

local function slots_until(key, time)
  local slots = 0
  for _, holder in ipairs(call('ZRANGEBYSCORE', key, '0', time)) do slots = slots + (holder:match(' ([0-9]+)$') or 0) end
  return slots
end

local function advance(s, key)
  local head = redis.pcall('ZRANGE', key, '0', '1', 'WITHSCORES')
  s.key = key
  if not head[1] then
    s.new = 1 -- the total
    return not head.err, false
  end
  if head[1] ~= 'total' or not head[4] then return false, false end
  s.lapsed = head[4] + 0 <= now
  s.units = -head[2] - (s.lapsed and slots_until(key, now_text) or 0)
  return true, false
end

local function catch_up(s)
  if s.lapsed then call('ZREMRANGEBYSCORE', s.key, '0', now_text) end
  if s.unwritten then s.new = s.new - call('ZADD', s.key, unpack(s.unwritten)) end
  s.lapsed, s.unwritten = false, false
end

local function score(s, member, text)
  if s.unwritten then
    local n = #s.unwritten
    s.unwritten[n + 1], s.unwritten[n + 2] = text, member
  else
    s.unwritten = {text, member, nil, nil}
  end
end

local full_term = ('%d'):format(now + period)

-- Does a verb's work on one holder, and returns the slots that it had.
local function apply(s, ask, holder)
  local verb = ask.verb
  if ask.decides then
    s.units, s.new = s.units + ask.cost, s.new + 1
    score(s, holder, full_term)
    return 0
  end
  catch_up(s)
  if verb == 'refund' or verb == 'cancel' then
    local had = call('ZREM', s.key, holder) * ask.cost
    s.units = s.units - had
    return had
  end
  local old = call('ZSCORE', s.key, holder)
  local lapses = math.max(old and old + 0 or 0, (verb == 'renew' and now or math.min(ask.at, now)) + period)
  if lapses > now and (old or verb ~= 'renew') then
    if not old then s.units, s.new = s.units + ask.cost, s.new + 1 end
    score(s, holder, ('%d'):format(lapses))
  end
  return old and ask.cost or 0
end

local function emptied(s)
  call('DEL', s.key)
  s.lapsed, s.unwritten, s.new = false, false, 1
end

local function wait(s, room) return (s.units <= room or room < 0) and 0 or period end

local function save(s)
  score(s, 'total', ('%d'):format(-s.units))
  catch_up(s)
  if s.new > 0 then -- a holder was there already: a fallback's word of it overtook the call itself
    local slots = slots_until(s.key, '+inf')
    if slots > 0 then call('ZADD', s.key, ('%d'):format(-slots), 'total') else emptied(s) end
  end
  return nil, period
end

return {blank = blank, advance = advance, apply = apply, save = save, emptied = emptied, wait = wait}
