-- Follows write_each.lua, and writes keys that expire together with one MSETEX. So that
-- more of them do, a lifetime of 8 s or more is rounded up, by less than a quarter.
local write_each, groups, group_for = write, {}, {}

local function group_lasting(seconds)
  local step = 1
  while seconds and seconds >= 8 * step do step = step * 2 end
  seconds = seconds and seconds + -seconds % step
  local index = -(seconds or 0)
  if not group_for[index] then
    group_for[index] = {seconds = seconds}
    groups[#groups + 1] = group_for[index]
  end
  return group_for[index]
end

write = function(key, value, seconds)
  local index = -(seconds or 0)
  local group = group_for[index] or group_lasting(seconds)
  local n = #group
  group_for[index], group[n + 1], group[n + 2] = group, key, value
end

-- Returns a note for the client, if the server or its ACL has no MSETEX.
flush = function()
  local refused = false
  for _, group in ipairs(groups) do
    local n, seconds = #group, group.seconds
    local together = n > 2 and not refused
    if together then
      group[n + 1], group[n + 2] = seconds and 'EX' or 'KEEPTTL', seconds and ('%d'):format(seconds) or nil
      refused = redis.pcall('MSETEX', ('%d'):format(n / 2), unpack(group)) ~= 1
    end
    for i = 1, (refused or not together) and n or 0, 2 do write_each(group[i], group[i + 1], seconds) end
  end
  return refused and ' no MSETEX'
end

