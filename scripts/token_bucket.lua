-- Token bucket. Stored as "units part stamp rate": at time stamp the level was
-- units + part/period, and it drains by rate parts each microsecond.
algorithms.t = function()
  -- Returns elapsed * count / period, as units and a part.
  local function drained(elapsed, count, period)
    local parts = elapsed * count
    if parts < 2^52 then
      local part = parts % period
      return (parts - part) / period, part
    end
    -- Long multiplication, six bits of count at a time, keeps every step exact.
    local rest = elapsed % period
    local units, part = 0, 0
    for shift = 36, 0, -6 do
      parts = part * 64 + rest * (math.floor(count / 2^shift) % 64)
      part = parts % period
      units = units * 64 + (parts - part) / period
    end
    return min(units + (elapsed - rest) / period * count, MAX_USAGE), part
  end

  local function minus(units, part, period, less, less_part)
    units = units - less
    part = part - less_part
    if part < 0 then
      units = units - 1
      part = part + period
    end
    if units < 0 then return 0, 0 end
    return units, part
  end

  local function advance(ask, value)
    local s = {ask = ask, units = 0, part = 0, changed = false, rate = ask.count, rate_text = ask.count_text}
    if not value then return s end
    local units, part, stamp, rate = match(value, '^(%d+) (%d+) (%-?%d+) ([1-9]%d*)$')
    if not units then s.bad = true return s end
    if rate ~= s.rate_text then s.rate, s.rate_text = rate + 0, rate end
    local elapsed = now - stamp
    if elapsed < 0 then s.restamped, elapsed = true, 0 end
    s.units, s.part = minus(units + 0, part + 0, ask.period, drained(elapsed, s.rate, ask.period))
    return s
  end

  -- A lower rate waits for a call that is admitted under it.
  local function take_rate(s, ask, admitted)
    local empty = s.units + s.part == 0
    local due = ask.decides and (admitted or ask.count > s.rate)
    if empty or due then s.rate, s.rate_text = ask.count, ask.count_text end
    if due and not empty then s.changed = true end
  end

  local function add(s, ask, cost, at)
    local units = s.units + cost
    if at < now then
      local left, part = minus(cost, 0, ask.period, drained(now - at, ask.count, ask.period))
      part = part + s.part
      s.part = part % ask.period
      units = s.units + left + (part - s.part) / ask.period
    end
    if units >= MAX_USAGE then s.units, s.part = MAX_USAGE, 0 else s.units = units end
  end

  local function raise(s, ask, at)
    local units, part = minus(ask.cost, 0, ask.period, drained(now - at, ask.count, ask.period))
    if units > s.units or units == s.units and part > s.part then s.units, s.part = units, part end
  end

  local function refund(s, ask)
    if now < ask.at then return end
    local mark, part = minus(ask.level, ask.part, ask.period, drained(now - ask.at, math.max(ask.rate, s.rate), ask.period))
    if ask.verb == 'cancel' and (s.units > mark or s.units == mark and s.part > part) then return end
    if mark >= ask.cost then mark, part = ask.cost, 0 end
    s.units, s.part = minus(s.units, s.part, ask.period, mark, part)
  end

  local now_text = format('%d', now)
  local function save(s, ask)
    return format('%d %d %s %s', s.units, s.part, now_text, s.rate_text), (s.units * ask.period + s.part) / s.rate
  end

  return {advance = advance, add = add, raise = raise, refund = refund, save = save, take_rate = take_rate}
end

