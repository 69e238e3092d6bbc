-- Fixed window. Stored as "units window", where window is floor(time / period).
local VALUES_RECUR = true
local start = now - now % period

local function advance(s, value)
  s.units, s.lasts_as_long = 0, false
  if not value then return true, false end
  local units, window = value:match('^([0-9]+) (%-?[0-9]+)$')
  if not units then return false, false end
  local ahead = window * period - start
  if ahead >= 0 then s.units, s.lasts_as_long = units + 0, ahead == 0 end
  return true, ahead > 0
end

local function add(s, cost, at)
  if at >= start then s.units = math.min(s.units + cost, 2e12) end
end

local function save(s)
  return ('%d %d'):format(s.units, start / period), start + period - now
end

-- ONLY IN A GENERAL BATCH

local function blank() return {units = 0, part = 0, lasts_as_long = false, changed = false, algorithm = false} end

local function refund(s, ask)
  if ask.at - ask.at % period == start then s.units = math.max(s.units - ask.cost, 0) end
end

return {blank = blank, advance = advance, add = add, save = save, refund = refund}
