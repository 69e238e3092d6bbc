-- Runs the commonest batch: each operation is an 'allow' of one claim, all ask the same, and an
-- unused key has room. batch.lua would do the same, in up to twice the time.
--
--   KEYS     the distinct keys
--   ARGV[1]  a byte for each key: how many times it is claimed
--   ARGV[3…] the limit and the ask, as the fields read below; the last two are left out if they are 0
local count_text, count, period, shape = ARGV[3], ARGV[3] + 0, ARGV[4] + 0, ARGV[8]
local runs, cost, room, room_part = ARGV[1], ARGV[5] + 0, ARGV[6] + 0, (ARGV[7] or 0) + 0

-- ALGORITHMS

local s, values, denied = {units = 0, part = 0, rate = false}, read(KEYS), nil

-- Many keys of a window hold the same value, and so get the same new one.
local successors, lifetimes
if VALUES_RECUR and KEYS[2] then successors, lifetimes = {}, {} end

for k = 1, #runs do
  local value, run = values[k], runs:byte(k)
  if successors and run == 1 and successors[value] then
    write(KEYS[k], successors[value], lifetimes[value])
  else
    local readable, changed = advance(s, value)
    if readable then
      local passed = turns(s, room, room_part, cost, run)
      if passed < run then
        denied = denied or {}
        denied[#denied + 1] = string.char(k, passed)
      end
      if s.rate and s.rate ~= count and take_rate(s, true, passed > 0) then changed = true end
      if passed > 0 then add(s, cost * passed, now) end
      if passed > 0 or changed then
        local successor, lasts = save(s)
        local seconds = lifetime(s, lasts)
        write(KEYS[k], successor, seconds)
        if successors and passed == 1 then successors[value], lifetimes[value] = successor, seconds end
      end
    else
      value = '!'
    end
  end
  values[k] = value or ''
end
if runs == '' then return '' end

local note, found = flush and flush() or '', KEYS[2] and table.concat(values, '\n') or values[1]
return now_text .. note .. '\n' .. found .. '\n' .. (denied and table.concat(denied) or '')
