-- Ban record. Stored as "end length", of the key's last ban. The period is the first ban, and the shape
-- the longest. Its usage is 2 while a ban is in force, and 1 while it is remembered.
--
-- A ban record is only ever in a general batch.
local longest = shape + 0

local function blank() return {units = 0, part = 0, ends = 0, length = 0, changed = false, algorithm = false} end

local function record(s, ends, length)
  if ends + longest > now then s.units, s.ends, s.length = ends > now and 2 or 1, math.min(ends, now + length), length end
end

local function advance(s, value)
  if not value then return true, false end
  local ends, length = value:match('^(%-?[0-9]+) ([0-9]+)$')
  if not ends then return false, false end
  record(s, ends + 0, length + 0)
  return true, ends - length > now
end

local function add(s)
  if s.units < 2 then
    local length = math.min(math.max(2 * s.length, period), longest)
    record(s, now + length, length)
  end
end

local function raise(s, ask, at)
  local length = math.min(ask.cost * 1000, longest)
  if at + length > s.ends then record(s, at + length, length) end
end

local function refund(s, ask)
  if ask.cost == 0 or s.ends - s.length ~= ask.at then return end
  s.units = 0
  if s.length > period then record(s, ask.at, math.floor(s.length / 2)) end
end

local function emptied(s) s.ends, s.length = 0, 0 end

local function save(s)
  return ('%d %d'):format(s.ends, s.length), s.ends + longest - now
end

return {blank = blank, advance = advance, add = add, raise = raise, save = save, refund = refund, emptied = emptied, guards = true}
