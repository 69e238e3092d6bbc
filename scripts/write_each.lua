-- Writes each key with a command of its own.
local ttls = KEYS[2] and {}

local function write(key, value, seconds)
  if not seconds then return redis.call('SET', key, value, 'KEEPTTL') end
  local ttl = ttls and ttls[-seconds] or ('%d'):format(seconds)
  if ttls then ttls[-seconds] = ttl end
  redis.call('SETEX', key, ttl, value)
end

local flush

