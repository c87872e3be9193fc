-- Brings runs into line with Postgres. An update is ignored unless its version is the newest.
--
-- Request: runs    five lists: ids, versions, places (false for a run that is not to be queued),
--                  kinds and accounts
--          outbox  the mark of the runs' outbox row, if any; `last` if they complete it
-- Reply:   ahead (whether Redis has seen a later version of one)
--include group
--include lanes
--include limits
--include machines
--include assign

local DELIVERED_SECONDS = 60

if not accepting then return STALE end

local function void_offer(ticket)
  for _, name in ipairs(call('ZRANGE', prefix .. 'offered', '0', '-1')) do
    local machine = machine_named(name)
    local load = machine.load
    for i, offer in ipairs(load.offers) do
      if offer == ticket then
        table.remove(load.offers, i)
        load.holds[ticket] = nil
        if #load.offers == 0 then call('ZREM', prefix .. 'offered', name) end
        return note_change(machine)
      end
    end
  end
end

local function remove(id, version, kind, account)
  local ticket = id .. ':' .. version
  if call('ZREM', prefix .. 'queue', id) == 1 then
    call('ZREM', kind.lanes .. account, ticket)
    refile_lane(kind, account)
  elseif call('HDEL', prefix .. 'doomed', ticket) == 0 then
    void_offer(ticket)
  end
end

local function append(list, first, second)
  local length = #list
  list[length + 1], list[length + 2] = first, second
end

-- A submit that is made again after a failed commit has the same version, but another place. This
-- mends what is left if its producer could not have the queue rebuilt.
local function is_misplaced(id, place)
  local present = place and call('ZSCORE', prefix .. 'queue', id)
  return present and tonumber(present) ~= tonumber(place)
end

local ids, versions, places, kind_names, accounts = unpack(request.runs)
if request.outbox and call('ZSCORE', prefix .. 'delivered', request.outbox) then ids = {} end
local seen = #ids > 0 and call('HMGET', prefix .. 'versions', unpack(ids))

-- The arguments of the writes, gathered so that each key is written once.
local newer, queued, lanes, heads, gone, ahead = {}, {}, {}, {}, {}, false
for i, id in ipairs(ids) do
  local version, place, account = versions[i], places[i], accounts[i]
  if not seen[i] or tonumber(seen[i]) < tonumber(version)
    or seen[i] == version and is_misplaced(id, place) then
    local kind, ticket = kind_named(kind_names[i]), id .. ':' .. version
    if seen[i] then remove(id, seen[i], kind, account) end
    append(newer, id, version)
    if place then
      append(queued, place, id)
      local key = kind.lanes .. account
      if lanes[key] then
        append(lanes[key], place, ticket)
      else -- The runs come in order, so a lane's first is its best.
        lanes[key], heads[kind] = {place, ticket}, heads[kind] or {}
        append(heads[kind], place, account)
      end
    else
      gone[#gone + 1] = ticket
    end
  elseif seen[i] ~= version then
    ahead = true
  end
end

call_with('HSET', 'versions', newer)
call_with('ZADD', 'queue', queued)
for key, lane in pairs(lanes) do call('ZADD', key, unpack(lane)) end
for kind, firsts in pairs(heads) do
  call('ZADD', kind.heads, 'LT', unpack(firsts))
  touched_kinds[kind.name] = kind
end
bury(gone)
if request.outbox and request.last then
  call('ZADD', prefix .. 'delivered', now, request.outbox)
  call('ZREMRANGEBYSCORE', prefix .. 'delivered', '-inf', now - DELIVERED_SECONDS)
end

local reply = assign()
reply.ahead = ahead
return finish(reply)
