-- Runs any batch of operations at one instant: each key is read once and written at most once.
--
--   KEYS     the distinct keys
--   ARGV[1]  three bytes for each claim: the number of its key, the number of its ask,
--            and how many times in a row it is made (more than once only by a lone 'allow')
--   ARGV[3]  a byte for each key: the number of its first ask
--   ARGV[4]  a line for each claim on slots: its holder
--   ARGV[5…] the distinct asks, each as the fields read below
--
-- A log, or a set of holders, is too long to send. So the reply's text is followed by six numbers for each claim
-- on one: usage before and after; retry, reset and more after; and the log's trace, or the slots that the holder had.
local byte, min, max = string.byte, math.min, math.max

local algorithms = {}
-- ALGORITHMS

local asks, built, arg = {}, {}, 5
while ARGV[arg] do
  local name, count_text, period, shape, verb = unpack(ARGV, arg, arg + 4)
  local limit, count = name .. count_text .. ' ' .. period .. ' ' .. shape, count_text + 0
  built[limit] = built[limit] or algorithms[name](count_text, count, period + 0, shape)
  local ask = {
    algorithm = built[limit], verb = verb, count = count, cost = ARGV[arg + 5] + 0, room = ARGV[arg + 6] + 0, room_part = ARGV[arg + 7] + 0,
    more = ARGV[arg + 8] == '1', -- claims follow in this operation
    decides = verb == 'allow' or verb == 'peek' or verb == 'charge' or verb == 'deny', -- an 'allow' with a claim that was not sent
  }
  arg = arg + 9
  if not ask.decides then
    ask.at, ask.level, ask.part, ask.rate = ARGV[arg] + 0, ARGV[arg + 1] + 0, ARGV[arg + 2] + 0, ARGV[arg + 3] + 0
    arg = arg + 4
  end
  asks[#asks + 1] = ask
end

-- Read. A long state reads its own key.
local states, values, strings = {byte(ARGV[3], 1, -1)}, {unpack(KEYS)}, {}
for k = 1, #KEYS do
  if not asks[states[k]].algorithm.wait then strings[#strings + 1] = KEYS[k] end
end
local found, n = strings[1] and read(strings), 0
for k = 1, #KEYS do
  local algorithm = asks[states[k]].algorithm
  local s, source = algorithm.blank(), KEYS[k]
  if not algorithm.wait then
    n = n + 1
    source = found[n]
  end
  local readable, restamped = algorithm.advance(s, source)
  if not readable then s.bad = true end
  if restamped then s.restamped = true end
  s.algorithm, states[k], values[k] = algorithm, s, not algorithm.wait and source or ''
end

-- Does the work of a verb that does not decide. Its room is the capacity.
local function adjust(s, ask)
  local verb, add, used = ask.verb, ask.algorithm.add, s.units + min(s.part, 1)
  if verb == 'backfill' then add(s, ask.cost, min(ask.at, now))
  elseif verb == 'restore' then add(s, min(ask.cost, max(ask.room - used, 0)), min(ask.at, now))
  elseif verb == 'raise' and ask.algorithm.raise then ask.algorithm.raise(s, ask, min(ask.at, now))
  elseif verb == 'raise' then add(s, max(ask.cost - used, 0), min(ask.at, now))
  elseif verb == 'credit' and ask.cost > s.units then s.units, s.part = 0, 0
  elseif verb == 'credit' then s.units = s.units - ask.cost
  else ask.algorithm.refund(s, ask) end
end

-- Decide.
local reply, claims, denied = {''}, {byte(ARGV[1], 1, -1)}, {}
local holder_at = 1
local first, passed, readable, fitting = 1, 255, true, 1
for last = 1, #claims, 3 do
  local s, ask, run = states[claims[last]], asks[claims[last + 1]], claims[last + 2]
  if ask.algorithm.guards then s.strikes = fitting == 0 and first < last end -- the claim before it was denied
  fitting = ask.decides and turns(s, ask.room, ask.room_part, ask.cost, run) or run
  if fitting < passed then passed = fitting end
  if ask.verb == 'deny' then passed = 0 end
  if s.bad then readable = false end
  if not ask.more then
    if passed < run and readable and ask.verb == 'allow' then
      denied[#denied + 1] = string.char((last + 2) / 3, passed)
    end

    local admitted = passed > 0
    for i = first, last, 3 do
      if first < last then s, ask = states[claims[i]], asks[claims[i + 1]] end
      local algorithm, verb, before = ask.algorithm, ask.verb, s.units
      local holder, had = algorithm.apply and ARGV[4]:match('^[^\n]+', holder_at), 0
      if holder then holder_at = holder_at + #holder + 1 end
      if verb == 'reset' and admitted then
        s.units, s.part, s.changed, s.reset = 0, 0, true, true
        if algorithm.emptied then algorithm.emptied(s) end
      elseif holder then
        local applies = readable and ask.cost > 0 and verb ~= 'peek' and (admitted or verb == 'charge')
        if applies then had, s.changed = algorithm.apply(s, ask, holder), true end
      elseif readable and verb ~= 'peek' then
        if s.rate and s.rate ~= ask.count then
          local passes = admitted or verb == 'charge' and turns(s, ask.room, ask.room_part, ask.cost, 1) > 0
          if algorithm.take_rate(s, ask.decides, passes and ask.cost > 0) then s.changed = true end
        end
        if s.restamped then s.changed = true end
        local times = verb == 'charge' and 1 or passed
        if algorithm.guards and verb ~= 'charge' then times = ask.decides and s.strikes and 1 or 0 end
        local cost = ask.cost * times
        if admitted and not ask.decides then
          adjust(s, ask)
          s.changed = true
          if s.units == 0 and algorithm.emptied then algorithm.emptied(s) end
        elseif cost > 0 then
          algorithm.add(s, cost, now)
          s.changed = true
        end
      end
      if algorithm.wait then
        local r = #reply
        reply[r + 1], reply[r + 2] = before, s.units
        reply[r + 3], reply[r + 4] = before <= ask.room and 0 or algorithm.wait(s, ask.room), algorithm.wait(s, 0)
        reply[r + 5], reply[r + 6] = algorithm.wait(s, max(min(s.units, ask.count) - 1, 0)), holder and had or algorithm.trace(s)
      end
    end
    first, passed, readable = last + 3, 255, true
  end
end

-- Write.
for k = 1, #KEYS do
  local s = states[k]
  if s.bad then
    values[k] = '!'
    if s.reset then redis.call('DEL', KEYS[k]) end
  elseif s.changed and s.units + s.part == 0 then
    redis.call('DEL', KEYS[k])
  elseif s.changed then
    local value, lasts = s.algorithm.save(s)
    local seconds = lifetime(s, lasts)
    if value then write(KEYS[k], value, seconds) else redis.call('EXPIRE', KEYS[k], ('%d'):format(seconds)) end
  end
end
reply[1] = now_text .. (flush and flush() or '') .. '\n' .. table.concat(values, '\n') .. '\n' .. table.concat(denied)
return reply[2] and reply or reply[1]
