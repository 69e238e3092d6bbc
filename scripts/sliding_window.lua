-- Sliding window. Stored as "slot count count ...": the count in that slot, then in
-- each slot before it. s.counts[1] is the current slot's. Only the newest counts,
-- adding up to s.units, still count.
algorithms.w = function()
  local gmatch, concat = string.gmatch, table.concat

  -- floor(t * slots / period), in steps that stay exact.
  local function slot_of(t, ask)
    local rest = t % ask.period
    return (t - rest) / ask.period * ask.slots + math.floor(rest * ask.slots / ask.period)
  end

  local function advance(ask, value)
    ask.slot = ask.slot or slot_of(now, ask)
    local counts, units = {0}, 0
    local s = {ask = ask, units = 0, part = 0, changed = false, counts = counts}
    if not value then return s end
    local slot, rest = match(value, '^(%-?%d+)( %d[%d ]*)$')
    if not slot then s.bad = true return s end
    local age = ask.slot - slot
    if age < 0 then s.restamped, age = true, 0 end
    if age >= ask.slots then return s end
    for i = 2, age do counts[i] = 0 end
    for count in gmatch(rest, '%d+') do
      age = age + 1
      if age > ask.slots then break end
      count = count == '0' and 0 or count + 0
      counts[age], units = count, units + count
    end
    s.units = units
    return s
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

  local function add(s, ask, cost, at)
    local i = at == now and 1 or slot_of(now, ask) - slot_of(at, ask) + 1
    if i > ask.slots then return end
    local counts = trim(s)
    cost = min(cost, MAX_USAGE - s.units)
    for gap = #counts + 1, i do counts[gap] = 0 end
    counts[i], s.units = counts[i] + cost, s.units + cost
  end

  local function refund(s, ask)
    local counts, i = trim(s), slot_of(now, ask) - slot_of(ask.at, ask) + 1
    if not counts[i] then return end
    local cost = min(ask.cost, counts[i])
    counts[i], s.units = counts[i] - cost, s.units - cost
  end

  local texts = {} -- most counts are small, and recur across a batch
  local function save(s, ask)
    local counts, left, newest = s.counts, s.units, 1
    while counts[newest] == 0 do newest = newest + 1 end
    local slot = ask.slot - newest + 1
    local fields, i = {format('%d', slot)}, newest
    while left > 0 do
      local count = counts[i] < left and counts[i] or left
      texts[-count] = texts[-count] or format('%d', count)
      fields[i - newest + 2] = texts[-count]
      left = left - count
      i = i + 1
    end
    return concat(fields, ' '), (slot + ask.slots) * ask.period / ask.slots - now
  end

  return {advance = advance, add = add, refund = refund, save = save}
end

