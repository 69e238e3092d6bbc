-- Runs a batch of operations at one instant: each key is read once and written at most once.
--
--   KEYS     the distinct keys
--   ARGV[1]  the time in microseconds, or '' for the server's
--   ARGV[2]  seconds for a key to outlive its usage
--   ARGV[3]  a byte for each key: the number of its first ask
--   ARGV[4]  two bytes for each claim: the number of its key, and of its ask
--   ARGV[5…] the distinct asks, each as the 13 fields read below
--
-- The reply is the time, then the values that were read, a line for each key ('!' if it is
-- unreadable). From those the client works out every decision. A log is too long to send, so
-- four numbers follow for each claim on one: fits (0 or 1), usage, retry after, reset after.
local byte, n = string.byte, tonumber

local asks, built = {}, {}
for i = 5, #ARGV, 13 do
  local kind = n(ARGV[i])
  built[kind] = built[kind] or algorithms[kind]()
  local ask = {
    algorithm = built[kind], count = n(ARGV[i + 1]), count_text = ARGV[i + 1], period = n(ARGV[i + 2]),
    slots = n(ARGV[i + 3]), verb = n(ARGV[i + 4]), cost = n(ARGV[i + 5]),
    room = n(ARGV[i + 6]), room_part = n(ARGV[i + 7]), more = ARGV[i + 8] == '1', -- claims follow in this operation
  }
  if ask.verb >= BACKFILL then
    ask.at, ask.level, ask.part, ask.rate = n(ARGV[i + 9]), n(ARGV[i + 10]), n(ARGV[i + 11]), n(ARGV[i + 12])
  end
  asks[#asks + 1] = ask
end

-- Read.
local values, states, absent = call('MGET', unpack(KEYS)), {byte(ARGV[3], 1, -1)}, {}
for k = 1, #KEYS do
  local ask, value = asks[states[k]], values[k]
  local s = {key = KEYS[k], ask = ask, units = 0, part = 0, changed = false}
  ask.algorithm.advance(s, ask, value)
  states[k] = s
  if not value then
    values[k] = ''
    if not ask.algorithm.wait then absent[#absent + 1] = KEYS[k] end
  end
end
if absent[1] and call('EXISTS', unpack(absent)) > 0 then -- MGET passes over a key of another type
  for k, s in ipairs(states) do
    if values[k] == '' and not s.ask.algorithm.wait and call('EXISTS', s.key) == 1 then s.bad = true end
  end
end

-- Decide.
local reply, claims, first, admitted, readable = {now, ''}, {byte(ARGV[4], 1, -1)}, 1, true, true
for last = 1, #claims, 2 do
  local s, ask = states[claims[last]], asks[claims[last + 1]]
  admitted = admitted and (s.units < ask.room or s.units == ask.room and s.part <= ask.room_part)
  readable = readable and not s.bad
  if not ask.more then
    for i = first, last, 2 do
      s, ask = states[claims[i]], asks[claims[i + 1]]
      local algorithm, verb, units = ask.algorithm, ask.verb, s.units
      if verb == RESET then
        s.units, s.part, s.changed, s.reset = 0, 0, true, true
      elseif readable then
        if algorithm.drains and ask.count ~= s.ask.count then s.ask, s.changed = ask, true end
        if verb >= BACKFILL then
          if verb == BACKFILL then algorithm.add(s, ask, min(ask.at, now))
          elseif verb == CREDIT then credit(s, ask.cost)
          else algorithm.refund(s, ask) end
          s.changed = true
        elseif ask.cost > 0 and (verb == ALLOW and admitted or verb == CHARGE) then
          algorithm.add(s, ask, now)
          s.changed = true
        end
      end
      if algorithm.wait then
        local r, fits = #reply, units <= ask.room
        reply[r + 1], reply[r + 2] = fits and 1 or 0, s.units
        reply[r + 3], reply[r + 4] = fits and 0 or algorithm.wait(s, ask, ask.room), algorithm.wait(s, ask, 0)
      end
    end
    first, admitted, readable = last + 2, true, true
  end
end

-- Write.
local spare, ttls = n(ARGV[2]), {}
for k = 1, #KEYS do
  local s = states[k]
  if s.bad then
    values[k] = '!'
    if s.reset then call('DEL', s.key) end
  elseif s.changed and s.units + s.part == 0 then
    call('DEL', s.key)
  elseif s.changed then
    local value, lasts = s.ask.algorithm.save(s, s.ask)
    local seconds = ceil(lasts / 1e6)
    local ttl = ttls[-seconds]
    if not ttl then
      ttl = format('%d', min(seconds + spare, 100 * 365 * 86400))
      ttls[-seconds] = ttl
    end
    if value then call('SETEX', s.key, ttl, value) else call('EXPIRE', s.key, ttl) end
  end
end
reply[2] = table.concat(values, '\n')
return reply
