-- Adds one replica's news to the fleet's figures, and returns how many replicas have reported lately.
--
--   KEYS[1]  a hash of each replica's id to "number time" of its last report
--   KEYS[2]  one minute's counts: a hash of an outcome's digit and a limit's name
--   KEYS[3]  a hash of "LENGTH:LIMIT" and a key, to its latest denial in JSON
--   KEYS[4]  those fields, scored by when they were last reported; and KEYS[5], by their denials
--   ARGV     the replica's id; the report's number; the seconds for which a denial is kept, and how many are;
--            how many counts follow; a field and an amount for each; then a field, an amount and a value for each denial
local call, now = redis.call, redis.call('TIME')[1]
local id, number, denied_for, most = ARGV[1], ARGV[2], ARGV[3], ARGV[4] + 0

local replicas, roll, repeated = 1, call('HGETALL', KEYS[1]), false
for i = 1, #roll, 2 do
  local last_number, at = roll[i + 1]:match('^(%d+) (%d+)$')
  if roll[i] == id then repeated = last_number + 0 >= number + 0
  elseif now - at <= 3 then replicas = replicas + 1
  elseif now - at > 600 then call('HDEL', KEYS[1], roll[i]) end
end
call('HSET', KEYS[1], id, number .. ' ' .. now)
call('EXPIRE', KEYS[1], '600')
if repeated then return replicas end

local first_denial = 6 + 2 * ARGV[5]
for i = 6, first_denial - 1, 2 do call('HINCRBY', KEYS[2], ARGV[i], ARGV[i + 1]) end
if first_denial > 6 then call('EXPIRE', KEYS[2], '3720') end
if not ARGV[first_denial] then return replicas end

local function forget(fields)
  for _, field in ipairs(fields) do
    call('HDEL', KEYS[3], field)
    call('ZREM', KEYS[4], field)
    call('ZREM', KEYS[5], field)
  end
end
forget(call('ZRANGEBYSCORE', KEYS[4], '0', ('%d'):format(now - denied_for), 'LIMIT', '0', '500'))
for i = first_denial, #ARGV, 3 do
  call('HSET', KEYS[3], ARGV[i], ARGV[i + 2])
  call('ZADD', KEYS[4], now, ARGV[i])
  call('ZINCRBY', KEYS[5], ARGV[i + 1], ARGV[i])
end
local surplus = call('ZCARD', KEYS[4]) - most
if surplus > 0 then forget(call('ZRANGE', KEYS[4], '0', ('%d'):format(surplus - 1))) end
for k = 3, 5 do call('EXPIRE', KEYS[k], denied_for) end
return replicas
