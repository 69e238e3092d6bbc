-- Calendar window. Stored as "units start end", with its edges in seconds. The shape is the
-- edges of the windows around the client's idea of the time. A key keeps its own until they pass.
local VALUES_RECUR = true

local current_start, current_end
for edge in shape:gmatch('%S+') do
  if edge * 1e6 <= now then current_start = edge else current_end = current_end or edge end
end
if not (current_start and current_end) then error('send the edges around ' .. now_text) end

local function advance(s, value)
  s.units, s.start, s.ends, s.lasts_as_long = 0, current_start, current_end, false
  if not value then return true, false end
  local units, start, ends = value:match('^([0-9]+) (%-?[0-9]+) (%-?[0-9]+)$')
  if not units then return false, false end
  if now >= ends * 1e6 then return true, false end
  s.units = units + 0
  if now < start * 1e6 then return true, true end
  s.start, s.ends, s.lasts_as_long = start, ends, true
  return true, false
end

local function add(s, cost, at)
  if at == now or at >= s.start * 1e6 then s.units = math.min(s.units + cost, 2e12) end
end

local function save(s)
  return ('%d '):format(s.units) .. s.start .. ' ' .. s.ends, s.ends * 1e6 - now
end

-- ONLY IN A GENERAL BATCH

local function blank()
  return {units = 0, part = 0, start = false, ends = false, lasts_as_long = false, changed = false, algorithm = false}
end

-- A key with no usage is in the current window, as it would be if it had been stored.
local function emptied(s)
  s.start, s.ends, s.lasts_as_long = current_start, current_end, false
end

local function refund(s, ask)
  if ask.at >= s.start * 1e6 and ask.at < s.ends * 1e6 then s.units = math.max(s.units - ask.cost, 0) end
end

return {blank = blank, advance = advance, add = add, save = save, refund = refund, emptied = emptied}
