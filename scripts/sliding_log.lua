-- Sliding log. Stored as a list: "origin base", then "tick total" for each charge, oldest
-- first. A charge was made at origin + tick. Totals run on, modulo 2^42, from base.
-- Only the newest entries, adding up to s.units, still count.
--
-- Entries 1 to s.last are read on demand into s.ticks and s.totals, the latter less
-- base. Those from s.rewrite on have changed, and are written back by save.
--
-- A log is only ever in a general batch.
local call, format, match, min = redis.call, string.format, string.match, math.min
local MAX_ENTRIES, REACH, WRAP = 1e6, 1000, 2^42

local function parse(s, text)
  local first, second = match(text or '', '^(%-?[0-9]+) ([0-9]+)$')
  if not first then s.bad = true return 0, 0 end
  return first + 0, second + 0
end

local function keep(s, i, text)
  local tick, total = parse(s, text)
  s.ticks[i], s.totals[i] = tick, (total - s.base) % WRAP
end

local function fetch(s, i) keep(s, i, s.head[i + 1] or call('LINDEX', s.key, i == s.stored and '-1' or i)) end

local function tick_of(s, i)
  if not s.ticks[i] then fetch(s, i) end
  return s.ticks[i]
end

local function total_of(s, i)
  if not s.ticks[i] then fetch(s, i) end
  return s.totals[i]
end

-- Returns the first entry from s.first on whose field exceeds bound, or s.last + 1.
-- It gallops from the oldest entry, where the answer usually is.
local function after(s, field, bound)
  local low, high, step = s.first, s.last + 1, 1
  if low == high or field(s, s.last) <= bound then return high end
  if field(s, low) > bound then return low end
  while low < high do
    local i = min(low + step - 1, math.floor((low + high) / 2))
    if field(s, i) > bound then high = i else low, step = i + 1, step * 2 end
  end
  return low
end

local function blank()
  return {
    units = 0, part = 0, changed = false, algorithm = false, bad = false, key = false, head = false,
    ticks = {false, false, false, false}, totals = {false, false, false, false}, first = 1, last = 0, stored = 0, rewrite = 1, origin = now, base = 0,
  }
end

local function advance(s, key)
  local head = redis.pcall('LRANGE', key, '0', '4') -- which is all of a short log
  s.key, s.head = key, head
  if #head < 2 then return not head.err and #head == 0, false end
  local last = (head[5] and call('LLEN', key) or #head) - 1
  s.last, s.stored, s.rewrite = last, last, last + 1
  s.origin, s.base = parse(s, head[1])
  local newest = tick_of(s, last)
  local restamped = now < s.origin + newest
  if restamped then s.origin = now - newest end
  s.first = after(s, tick_of, now - period - s.origin)
  s.units = total_of(s, last) - (s.first > 1 and total_of(s, s.first - 1) or 0)
  return not s.bad, restamped
end

-- Skips the entries that no longer count, and returns the total before the rest.
local function trim(s)
  if s.last == 0 then return 0 end
  local base = total_of(s, s.last) - s.units
  s.first = after(s, total_of, base)
  return base
end

local function renumber(s, from, by)
  if from < s.rewrite then
    for i, text in ipairs(call('LRANGE', s.key, from, s.rewrite - 1)) do keep(s, from + i - 1, text) end
    s.rewrite = from
  end
  for i = from, s.last do s.totals[i] = s.totals[i] + by end
end

local function add(s, cost, at)
  local tick = at - s.origin
  cost = min(cost, 2e12 - s.units)
  if cost == 0 or at <= now - period then return end
  local before, i = trim(s), after(s, tick_of, tick)
  if s.last - s.first + 1 >= MAX_ENTRIES then
    renumber(s, s.last, cost)
    s.ticks[s.last] = math.max(s.ticks[s.last], tick)
  elseif s.last - i + 1 > REACH then
    renumber(s, s.last - REACH, cost)
  elseif i > s.first and tick_of(s, i - 1) == tick then
    renumber(s, i - 1, cost)
  else
    if i > s.first then before = total_of(s, i - 1) end
    renumber(s, i, cost)
    for j = s.last, i, -1 do s.ticks[j + 1], s.totals[j + 1] = s.ticks[j], s.totals[j] end
    s.ticks[i], s.totals[i], s.last = tick, before + cost, s.last + 1
  end
  s.units = s.units + cost
end

local function refund(s, ask)
  local before, i = trim(s), after(s, tick_of, ask.at - s.origin) - 1
  if i < s.first or tick_of(s, i) ~= ask.at - s.origin then return end
  if i > s.first then before = total_of(s, i - 1) end
  local held = total_of(s, i) - before
  local cost = min(ask.cost, held)
  s.units = s.units - cost
  if s.last - i > REACH then return end -- as a credit does, this took the oldest units
  renumber(s, i, -cost)
  if cost == held then
    for j = i, s.last do s.ticks[j], s.totals[j] = s.ticks[j + 1], s.totals[j + 1] end
    s.last = s.last - 1
  end
end

-- Returns the microseconds until the usage is at most room.
local function wait(s, room)
  if s.units <= room or room < 0 then return 0 end
  local i = room == 0 and s.last or after(s, total_of, total_of(s, s.last) - room - 1)
  return s.origin + tick_of(s, i) + period - now
end

local function trace(s)
  return s.units > 0 and (s.base + total_of(s, s.last)) % WRAP or 0
end

local function save(s)
  local base, lasts = trim(s), wait(s, 0)
  local texts = {}
  local header = (s.first >= s.rewrite or s.restamped or base > 0 or s.first > 1) and format('%d %d', s.origin, (s.base + base) % WRAP)
  if s.first >= s.rewrite then -- nothing stored is kept
    if s.stored > 0 then call('DEL', s.key) end
    texts[1] = header
  else
    if s.first > 1 or s.rewrite <= s.stored then call('LTRIM', s.key, s.first - 1, s.rewrite - 1) end
    if header then call('LSET', s.key, '0', header) end
  end
  for i = math.max(s.first, s.rewrite), s.last do
    texts[#texts + 1] = format('%d %d', s.ticks[i], (s.base + s.totals[i]) % WRAP)
  end
  if texts[1] then call('RPUSH', s.key, unpack(texts)) end
  return nil, lasts
end

return {blank = blank, advance = advance, add = add, refund = refund, save = save, wait = wait, trace = trace}
