-- Token bucket. Stored as "units part stamp rate": at time stamp the level was
-- units + part/period, and it drains by rate parts each microsecond.
algorithms[0] = function()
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
    local s = {ask = ask, units = 0, part = 0, changed = false}
    if not value then return s end
    local units, part, stamp, rate = match(value, '^(%d+) (%d+) (%-?%d+) (%d+)$')
    if not units then s.bad = true return s end
    local elapsed, count = now - stamp, ask.count
    if rate ~= ask.count_text then
      count = rate + 0
      if keeps_rate(ask) then
        s.ask = {algorithm = ask.algorithm, period = ask.period, count = count, count_text = rate}
      else
        s.changed = true
      end
    end
    if elapsed < 0 then s.changed, elapsed = true, 0 end
    s.units, s.part = minus(units + 0, part + 0, ask.period, drained(elapsed, count, ask.period))
    return s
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

  local function refund(s, ask)
    if now < ask.at then return end
    local mark, part = minus(ask.level, ask.part, ask.period, drained(now - ask.at, ask.rate, ask.period))
    if ask.verb == CANCEL and (s.units > mark or s.units == mark and s.part > part) then return end
    if mark >= ask.cost then mark, part = ask.cost, 0 end
    s.units, s.part = minus(s.units, s.part, ask.period, mark, part)
  end

  local now_text = format('%d', now)
  local function save(s, ask)
    return format('%d %d %s %s', s.units, s.part, now_text, ask.count_text), (s.units * ask.period + s.part) / ask.count
  end

  return {advance = advance, add = add, refund = refund, save = save, drains = true}
end

