-- The queue and its lanes. Invariant: a run in `queue` has one ticket in its lane, of the version
-- in `versions`; `heads` follows the lanes at once, and `kinds` follows at `refile_kinds`.

local GRAVE_SECONDS = 10
local touched_kinds = {}

local function id_of(ticket) return string.sub(ticket, 1, 36) end
local function version_of(ticket) return string.sub(ticket, 38) end

-- Returns the place of the lane's first run, if it has any.
local function refile_lane(kind, account)
  local place = call('ZRANGE', kind.lanes .. account, '0', '0', 'WITHSCORES')[2]
  if place then call('ZADD', kind.heads, place, account) else call('ZREM', kind.heads, account) end
  touched_kinds[kind.name] = kind
  return place
end

local function refile_kinds()
  for name, kind in pairs(touched_kinds) do
    local place = call('ZRANGE', kind.heads, '0', '0', 'WITHSCORES')[2]
    local servable = #kind.needs == 1 and call('EXISTS', kind.needs[1])
      or call('SINTERCARD', #kind.needs, unpack(kind.needs))
    local home, other = kind.listing, prefix .. 'unservable'
    if servable == 0 then home, other = other, home end
    if place then call('ZADD', home, place, name) else call('ZREM', home, name) end
    call('ZREM', other, name)
  end
  touched_kinds = {}
end

-- Sets aside a kind that nothing can take: an attended one until some session falls idle, and any
-- other until a machine with its last need comes free.
local function park(kind, place)
  local need = kind.attended and 'idle' or string.sub(kind.needs[#kind.needs], #prefix + 1)
  call('ZREM', kind.listing, kind.name)
  call('ZADD', prefix .. 'unservable', place, kind.name)
  set_membership('parked', need, true)
  set_membership('parked:' .. need, kind.name, true)
end

local function unpark(need)
  if call('SREM', prefix .. 'parked', need) == 1 then
    for _, name in ipairs(call('SMEMBERS', prefix .. 'parked:' .. need)) do
      touched_kinds[name] = kind_named(name)
    end
    call('DEL', prefix .. 'parked:' .. need)
  end
end

-- Returns a run that never started to its place, unless it has changed since.
-- A hold is {account, kind, place}.
local function requeue(ticket, hold)
  if hold[3] and call('HGET', prefix .. 'versions', id_of(ticket)) == version_of(ticket) then
    local kind = kind_named(hold[2])
    call('ZADD', prefix .. 'queue', hold[3], id_of(ticket))
    call('ZADD', kind.lanes .. hold[1], hold[3], ticket)
    refile_lane(kind, hold[1])
  end
end

-- The version of a run that has left is kept for a while, so that a late update cannot revive it.
local function bury(tickets)
  for first = 1, #tickets, 1000 do
    local some = {unpack(tickets, first, math.min(first + 999, #tickets))}
    call('RPUSH', prefix .. 'graves', math.floor(now) .. ' ' .. table.concat(some, ' '))
  end
end

-- Returns whether more graves may be due.
local function clear_graves(most)
  while most > 0 do
    local grave = call('LINDEX', prefix .. 'graves', '0')
    if not grave or string.match(grave, '%d+') + GRAVE_SECONDS > now then return false end
    call('LPOP', prefix .. 'graves')
    local ids, versions, unchanged = {}, {}, {}
    for id, version in string.gmatch(grave, ' ([^:]+):(%d+)') do
      ids[#ids + 1], versions[#ids + 1] = id, version
    end
    for i, version in ipairs(call('HMGET', prefix .. 'versions', unpack(ids))) do
      if version == versions[i] then unchanged[#unchanged + 1] = ids[i] end
    end
    call_with('HDEL', 'versions', unchanged)
    most = most - #ids - 2
  end
  return true
end
