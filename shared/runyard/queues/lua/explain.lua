-- Puts every member through the assignment's filters for one run. Changes nothing.
--
-- Request: id, kind, account
-- Reply:   position (from 0, if it is queued), seen (its latest version here),
--          limit (the one that holds it back, if any), machines {name: {obstacle, incapable}}
--include group
--include lanes
--include limits
--include machines

if group.phase ~= 'live' then return STALE end

local kind = kind_named(request.kind)
local reply = {
  position = call('ZRANK', prefix .. 'queue', request.id),
  seen = call('HGET', prefix .. 'versions', request.id),
  limit = limit_reached(kind) or false,
  machines = {},
}
for _, name in ipairs(call('HKEYS', prefix .. 'profiles')) do
  local machine = machine_named(name)
  reply.machines[name] = {
    obstacle = obstacle(machine, kind, request.account) or false,
    incapable = why_not_capable(machine, kind) or false,
  }
end
return cjson.encode(reply)
