-- Runs a batch of operations at one instant: each key is read once and written at most once.
--
--   KEYS     the distinct keys
--   ARGV[1]  the time in microseconds, or '' for the server's
--   ARGV[2]  seconds for a key to outlive its usage
--   ARGV[3]  a byte for each key: the number of its first ask
--   ARGV[4]  three bytes for each claim: the number of its key, the number of its ask,
--            and how many times in a row it is made (more than once only by a lone 'allow')
--   ARGV[5…] the distinct asks, each as the fields read below
--
-- The reply is the time; the values that were read, a line for each key ('!' if it is unreadable);
-- and two bytes for each 'allow' that was denied: the number of its last claim, and how many of its
-- run passed first. From the values the client works out every decision. A log is too long to send,
-- so six numbers follow for each claim on one: usage before and after; retry, reset and more after; trace.
local byte, KEYS, ARGV = string.byte, KEYS, ARGV

local asks, built, arg = {}, {}, 5
while ARGV[arg] do
  local letter, verb = ARGV[arg], ARGV[arg + 1]
  built[letter] = built[letter] or algorithms[letter]()
  local ask = {
    algorithm = built[letter], verb = verb, count = ARGV[arg + 2] + 0, count_text = ARGV[arg + 2], period = ARGV[arg + 3] + 0,
    slots = ARGV[arg + 4] + 0, cost = ARGV[arg + 5] + 0, room = ARGV[arg + 6] + 0, room_part = ARGV[arg + 7] + 0,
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

-- Read.
local values, states, absent = call('MGET', unpack(KEYS)), {byte(ARGV[3], 1, -1)}, {}
for k = 1, #KEYS do
  local ask, value = asks[states[k]], values[k]
  local s = ask.algorithm.advance(ask, value, KEYS[k])
  states[k] = s
  if not value then
    values[k] = ''
    if not ask.algorithm.wait then absent[#absent + 1] = KEYS[k] end
  end
end
if absent[1] and call('EXISTS', unpack(absent)) > 0 then -- MGET passes over a key of another type
  for k, s in ipairs(states) do
    if values[k] == '' and not s.ask.algorithm.wait and call('EXISTS', KEYS[k]) == 1 then s.bad = true end
  end
end

-- Does the work of a verb that does not decide. Its room is the capacity.
local function adjust(s, ask)
  local verb, add, used = ask.verb, ask.algorithm.add, s.units + min(s.part, 1)
  if verb == 'backfill' then add(s, ask, ask.cost, min(ask.at, now))
  elseif verb == 'restore' then add(s, ask, min(ask.cost, math.max(ask.room - used, 0)), min(ask.at, now))
  elseif verb == 'raise' and ask.algorithm.raise then ask.algorithm.raise(s, ask, min(ask.at, now))
  elseif verb == 'raise' then add(s, ask, math.max(ask.cost - used, 0), min(ask.at, now))
  elseif verb == 'credit' then credit(s, ask.cost)
  else ask.algorithm.refund(s, ask) end
end

-- Decide.
local reply, claims, denied = {now, '', ''}, {byte(ARGV[4], 1, -1)}, {}
local first, admitted, readable = 1, true, true
for last = 1, #claims, 3 do
  local s, ask = states[claims[last]], asks[claims[last + 1]]
  local fits = s.units < ask.room or s.units == ask.room and s.part <= ask.room_part or not ask.decides
  admitted, readable = admitted and fits and ask.verb ~= 'deny', readable and not s.bad
  if not ask.more then
    local run = claims[last + 2]
    local passed = admitted and run or 0
    if passed > 1 and ask.cost > 0 then -- as many of the run pass as there is room for
      local room = ask.room - s.units - (s.part > ask.room_part and 1 or 0)
      passed = min(run, math.floor(room / ask.cost) + 1)
    end
    if passed < run and readable and ask.verb == 'allow' then
      denied[#denied + 1] = string.char((last + 2) / 3, passed)
    end

    for i = first, last, 3 do
      if first < last then s, ask = states[claims[i]], asks[claims[i + 1]] end
      local algorithm, verb, before = ask.algorithm, ask.verb, s.units
      if verb == 'reset' and admitted then
        s.units, s.part, s.changed, s.reset = 0, 0, true, true
      elseif readable and verb ~= 'peek' then
        if s.restamped then s.changed = true end
        if s.rate and s.rate ~= ask.count then algorithm.take_rate(s, ask, admitted and ask.cost > 0) end
        local cost = ask.cost * (verb == 'charge' and 1 or passed)
        if admitted and not ask.decides then
          adjust(s, ask)
          s.changed = true
        elseif cost > 0 then
          algorithm.add(s, ask, cost, now)
          s.changed = true
        end
      end
      if algorithm.wait then
        local r = #reply
        reply[r + 1], reply[r + 2] = before, s.units
        reply[r + 3], reply[r + 4] = before <= ask.room and 0 or algorithm.wait(s, ask, ask.room), algorithm.wait(s, ask, 0)
        reply[r + 5], reply[r + 6] = algorithm.wait(s, ask, math.max(min(s.units, ask.count) - 1, 0)), algorithm.trace(s)
      end
    end
    first, admitted, readable = last + 3, true, true
  end
end

-- Write.
local spare, ttls = ARGV[2] + 0, {}
for k = 1, #KEYS do
  local s = states[k]
  if s.bad then
    values[k] = '!'
    if s.reset then call('DEL', KEYS[k]) end
  elseif s.changed and s.units + s.part == 0 then
    call('DEL', KEYS[k])
  elseif s.changed then
    local value, lasts = s.ask.algorithm.save(s, s.ask)
    local seconds = ceil(lasts / 1e6)
    local ttl = ttls[-seconds]
    if not ttl then
      ttl = format('%d', min(seconds + spare, 100 * 365 * 86400))
      ttls[-seconds] = ttl
    end
    if value then call('SETEX', KEYS[k], ttl, value) else call('EXPIRE', KEYS[k], ttl) end
  end
end
reply[2], reply[3] = table.concat(values, '\n'), table.concat(denied)
return reply
