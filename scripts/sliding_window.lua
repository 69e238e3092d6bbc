-- Sliding window. Stored as "slot count count ...": the count in that slot, then in
-- each slot before it. s.counts[1] is the current slot's. Only the newest counts,
-- adding up to s.units, still count.
local VALUES_RECUR = true
local slots = shape + 0

-- floor(t * slots / period), in steps that stay exact.
local function slot_of(t)
  local rest = t % period
  return (t - rest) / period * slots + math.floor(rest * slots / period)
end

local current = slot_of(now)

local function advance(s, value)
  local counts, units = {0}, 0
  s.counts, s.units, s.lasts_as_long = counts, 0, false
  if not value then return true, false end
  local slot, rest = value:match('^(%-?[0-9]+)( [0-9][0-9 ]*)$')
  if not slot then return false, false end
  local behind = current - slot
  if behind >= slots then return true, false end
  local age = behind > 0 and behind or 0
  for i = 2, age do counts[i] = 0 end
  for text in rest:gmatch('[0-9]+') do
    age = age + 1
    if age > slots then break end
    counts[age] = text == '0' and 0 or text + 0
    units = units + counts[age]
  end
  s.units, s.lasts_as_long = units, behind == 0
  return true, behind < 0
end

-- Takes what has been credited out of the oldest slots.
local function trim(s)
  local counts, left = s.counts, s.units
  for i = 1, #counts do
    if counts[i] > left then counts[i] = left end
    left = left - counts[i]
  end
  return counts
end

local function add(s, cost, at)
  local i = at == now and 1 or current - slot_of(at) + 1
  if i > slots then return end
  local counts = trim(s)
  cost = math.min(cost, 2e12 - s.units)
  for gap = #counts + 1, i do counts[gap] = 0 end
  counts[i], s.units = counts[i] + cost, s.units + cost
end

local texts = {} -- most counts are small, and recur across a batch
local function save(s)
  local counts, left, newest = s.counts, s.units, 1
  while counts[newest] == 0 do newest = newest + 1 end
  local slot = current - newest + 1
  local fields, i = {('%d'):format(slot), ''}, newest
  while left > 0 do
    local units = counts[i] < left and counts[i] or left
    texts[-units] = texts[-units] or ('%d'):format(units)
    fields[i - newest + 2] = texts[-units]
    left = left - units
    i = i + 1
  end
  return table.concat(fields, ' '), (slot + slots) * period / slots - now
end

-- ONLY IN A GENERAL BATCH

local function blank() return {units = 0, part = 0, counts = false, lasts_as_long = false, changed = false, algorithm = false} end

local function refund(s, ask)
  local counts, i = trim(s), current - slot_of(ask.at) + 1
  if not counts[i] then return end
  local cost = math.min(ask.cost, counts[i])
  counts[i], s.units = counts[i] - cost, s.units - cost
end

return {blank = blank, advance = advance, add = add, save = save, refund = refund}
