-- Returns the field, count and value of up to ARGV[2] of the most denied keys that hold the text
-- in ARGV[1], whatever the case of its ASCII letters. report.lua describes the keys.
local text, most, reply = ARGV[1]:lower(), ARGV[2] + 0, {}
for _, field in ipairs(redis.call('ZREVRANGE', KEYS[5], '0', text == '' and ARGV[2] or '-1')) do
  local n, length = #reply, field:match('^%d+')
  if n == 3 * most then break end
  if text == '' or field:lower():find(text, #length + 2 + length, true) then
    reply[n + 1], reply[n + 2], reply[n + 3] = field, redis.call('ZSCORE', KEYS[5], field), redis.call('HGET', KEYS[3], field) or ''
  end
end
return reply
