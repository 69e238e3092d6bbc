-- Token bucket. Stored as "units part stamp rate": at time stamp the level was
-- units + part/period, and it drains by rate parts each microsecond.
--
-- A leaky bucket is kept the same way. What makes it a queue is the room that comes with each ask.
local VALUES_RECUR = false

-- Returns a level, less what drains in elapsed microseconds at some rate.
local function drain(units, part, elapsed, rate)
  local parts, less, less_part = elapsed * rate, 0, 0
  if parts < 2^52 then
    less_part = parts % period
    less = (parts - less_part) / period
  else -- long multiplication, six bits of the rate at a time, keeps every step exact
    local rest = elapsed % period
    for shift = 36, 0, -6 do
      parts = less_part * 64 + rest * (math.floor(rate / 2^shift) % 64)
      less_part = parts % period
      less = less * 64 + (parts - less_part) / period
    end
    less = math.min(less + (elapsed - rest) / period * rate, 2e12)
  end
  if part < less_part then
    less = less + 1
    part = part + period
  end
  if units < less then return 0, 0 end
  return units - less, part - less_part
end

local function advance(s, value)
  if not value then
    s.units, s.part, s.rate = 0, 0, count
    return true, false
  end
  local units, part, stamp, rate = value:match('^([0-9]+) ([0-9]+) (%-?[0-9]+) ([1-9][0-9]*)$')
  if not units then return false, false end
  local elapsed = now - stamp
  s.rate = rate == count_text and count or rate + 0
  s.units, s.part = drain(units + 0, part + 0, elapsed > 0 and elapsed or 0, s.rate)
  return true, elapsed < 0
end

-- A lower rate waits for a call that is admitted under it.
local function take_rate(s, decides, admitted)
  local empty = s.units + s.part == 0
  local due = decides and (admitted or count > s.rate)
  if empty or due then s.rate = count end
  return due and not empty
end

local function add(s, cost, at)
  local units = s.units + cost
  if at < now then
    local left, part = drain(cost, 0, now - at, count)
    part = part + s.part
    s.part = part % period
    units = s.units + left + (part - s.part) / period
  end
  if units >= 2e12 then s.units, s.part = 2e12, 0 else s.units = units end
end

local usual_format = '%d %d ' .. now_text .. ' ' .. count_text

local function save(s)
  local value = s.rate == count and usual_format:format(s.units, s.part) or ('%d %d %d %d'):format(s.units, s.part, now, s.rate)
  return value, (s.units * period + s.part) / s.rate
end

-- ONLY IN A GENERAL BATCH

local function blank() return {units = 0, part = 0, rate = count, changed = false, algorithm = false} end

local function raise(s, ask, at)
  local units, part = drain(ask.cost, 0, now - at, count)
  if units > s.units or units == s.units and part > s.part then s.units, s.part = units, part end
end

local function refund(s, ask)
  if now < ask.at then return end
  local mark, part = drain(ask.level, ask.part, now - ask.at, math.max(ask.rate, s.rate))
  if ask.verb == 'cancel' and (s.units > mark or s.units == mark and s.part > part) then return end
  if mark >= ask.cost then mark, part = ask.cost, 0 end
  s.units, s.part = drain(s.units - mark, s.part, part, 1)
end

return {blank = blank, advance = advance, add = add, save = save, refund = refund, raise = raise, take_rate = take_rate}
