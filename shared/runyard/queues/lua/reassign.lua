-- Runs the assignment algorithm, after returning to the queue any doomed runs that were spared.
--
-- Request: spared  [ticket, ...]
--include group
--include lanes
--include limits
--include machines
--include assign

if group.phase ~= 'live' then return STALE end

for _, ticket in ipairs(request.spared) do
  local verdict = call('HGET', prefix .. 'doomed', ticket)
  if verdict then
    call('HDEL', prefix .. 'doomed', ticket)
    requeue(ticket, cjson.decode(verdict).hold)
  end
end
return finish(assign())
