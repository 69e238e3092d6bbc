-- Fixed window. Stored as "units window", where window is floor(time / period).
algorithms.f = function()
  local function advance(ask, value)
    local s = {ask = ask, units = 0, part = 0, changed = false}
    if not ask.window then
      ask.start = now - now % ask.period
      ask.window = format('%d', ask.start / ask.period)
    end
    if not value then return s end
    local units, window = match(value, '^(%d+) (%-?%d+)$')
    if not units then
      s.bad = true
    elseif window == ask.window then
      s.units = units + 0
    elseif window + 0 > ask.window + 0 then
      s.units, s.restamped = units + 0, true
    end
    return s
  end

  local function in_window(ask, at)
    return at - at % ask.period == now - now % ask.period
  end

  local function add(s, ask, cost, at)
    if at == now or in_window(ask, at) then s.units = min(s.units + cost, MAX_USAGE) end
  end

  local function refund(s, ask)
    if in_window(ask, ask.at) then credit(s, ask.cost) end
  end

  local function save(s, ask)
    return format('%d %s', s.units, ask.window), ask.start + ask.period - now
  end

  return {advance = advance, add = add, refund = refund, save = save}
end

