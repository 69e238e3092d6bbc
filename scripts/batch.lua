-- Runs a batch of operations at one instant: each key is read once and written at most once.
--
--   KEYS     the distinct keys
--   ARGV[1]  the time in microseconds, or '' for the server's
--   ARGV[2]  seconds for a key to outlive its usage
--   ARGV[3]  a byte for each key: the number of its first ask
--   ARGV[4]  three bytes for each claim: the number of its key, the number of its ask,
--            and how many times in a row it is made (more than once only by a lone ALLOW)
--   ARGV[5…] the distinct asks, each as the fields read below
--
-- The reply is the time, then the values that were read, a line for each key ('!' if it is
-- unreadable). From those the client works out every decision. A log is too long to send, so
-- four numbers follow for each claim on one: fits (0 or 1), usage, retry after, reset after.
local byte, KEYS, ARGV = string.byte, KEYS, ARGV

local asks, built, arg = {}, {}, 5
while ARGV[arg] do
  local kind = ARGV[arg] + 0
  built[kind] = built[kind] or algorithms[kind]()
  local ask = {
    algorithm = built[kind], count = ARGV[arg + 1] + 0, count_text = ARGV[arg + 1], period = ARGV[arg + 2] + 0,
    slots = ARGV[arg + 3] + 0, verb = ARGV[arg + 4] + 0, cost = ARGV[arg + 5] + 0,
    room = ARGV[arg + 6] + 0, room_part = ARGV[arg + 7] + 0, more = ARGV[arg + 8] == '1', -- claims follow in this operation
  }
  arg = arg + 9
  if ask.verb >= BACKFILL then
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

-- Decide.
local reply, claims, first, admitted, readable = {now, ''}, {byte(ARGV[4], 1, -1)}, 1, true, true
for last = 1, #claims, 3 do
  local s, ask = states[claims[last]], asks[claims[last + 1]]
  admitted = admitted and (s.units < ask.room or s.units == ask.room and s.part <= ask.room_part)
  readable = readable and not s.bad
  if not ask.more then
    for i = first, last, 3 do
      if first < last then s, ask = states[claims[i]], asks[claims[i + 1]] end
      local algorithm, verb, units, cost = ask.algorithm, ask.verb, s.units, ask.cost
      if verb == RESET then
        s.units, s.part, s.changed, s.reset = 0, 0, true, true
      elseif readable then
        if ask ~= s.ask and algorithm.drains and ask.count ~= s.ask.count and not keeps_rate(ask) then s.ask, s.changed = ask, true end
        if cost > 0 and (verb == ALLOW and admitted or verb == CHARGE) then
          if claims[i + 2] > 1 then -- as many of the run pass as there is room for
            local room = ask.room - units - (s.part > ask.room_part and 1 or 0)
            cost = cost * min(claims[i + 2], math.floor(room / cost) + 1)
          end
          algorithm.add(s, ask, cost, now)
          s.changed = true
        elseif verb >= BACKFILL then
          if verb == BACKFILL then algorithm.add(s, ask, cost, min(ask.at, now))
          elseif verb == CREDIT then credit(s, cost)
          else algorithm.refund(s, ask) end
          s.changed = true
        end
      end
      if algorithm.wait then
        local r, fits = #reply, units <= ask.room
        reply[r + 1], reply[r + 2] = fits and 1 or 0, s.units
        reply[r + 3], reply[r + 4] = fits and 0 or algorithm.wait(s, ask, ask.room), algorithm.wait(s, ask, 0)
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
reply[2] = table.concat(values, '\n')
return reply
