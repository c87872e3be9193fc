-- One bounded step of a rebuild: stale -> wiping -> loading -> live. Any process may take the next.
--
-- Request: token    names the rebuild if this step begins one
--          discard  begin even if the keys are live
--          drop     the group is gone: stop once the keys are wiped
--          loaded   {token, cursor, complete}: the caller has put the runs up to that place
-- Reply:   phase, and while loading, token and cursor
--include group
--include lanes
--include limits
--include machines
--include members

local state_key = prefix .. 'state'

local function enter(phase, ...)
  group.phase = phase
  call('HSET', state_key, 'phase', phase, ...)
end

-- Returns whether nothing is left.
local function wipe(most)
  for _, listing in ipairs(LISTINGS) do
    local key = prefix .. listing
    for _, name in ipairs(call('ZRANGE', key, '0', most)) do
      local kind = kind_named(name)
      local heads = call('ZPOPMIN', kind.heads, most)
      for i = 1, #heads, 2 do call('UNLINK', kind.lanes .. heads[i]) end
      if call('EXISTS', kind.heads) == 0 then call('ZREM', key, name) end
      most = most - #heads / 2 - 1
      if most <= 0 then return false end
    end
  end
  for _, name in ipairs(call('HKEYS', prefix .. 'profiles')) do
    remove_machine(machine_named(name))
    most = most - 10
    if most <= 0 then return false end
  end
  for _, need in ipairs(call('SMEMBERS', prefix .. 'parked')) do unpark(need) end
  for key in string.gmatch('queue versions graves delivered doomed usage loads declared offered', '%a+') do
    call('UNLINK', prefix .. key)
  end
  return true
end

if group.phase == 'stale' or request.discard then
  call('DEL', state_key)
  enter('wiping', 'epoch', epoch, 'token', request.token)
end

if group.phase == 'wiping' and wipe(2000) then
  if request.drop then
    call('DEL', state_key)
    return '{"phase":"dropped"}'
  end
  enter('loading')
end

local token, cursor = unpack(call('HMGET', state_key, 'token', 'cursor'))
local loaded = request.loaded
if group.phase == 'loading' and loaded and loaded.token == token then
  if loaded.complete then
    enter('live')
    for _, name in ipairs(call('HKEYS', prefix .. 'profiles')) do
      local worker = machine_named(name).worker
      if worker then call('PUBLISH', channels .. worker, '') end
    end
  elseif not cursor or tonumber(cursor) < tonumber(loaded.cursor) then
    cursor = loaded.cursor
    call('HSET', state_key, 'cursor', cursor)
  end
end
return cjson.encode({phase = group.phase, token = token, cursor = cursor})
