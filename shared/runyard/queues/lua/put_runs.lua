-- Brings runs into line with Postgres. An update is ignored unless its version is the newest.
--
-- Request: runs    [[id, version, place or false if it is not to be queued, kind, account], ...]
--          outbox  the outbox row that the runs belong to, if any; `last` if they complete it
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

local runs, ids = request.runs, {}
if request.outbox and call('ZSCORE', prefix .. 'delivered', request.outbox) then runs = {} end
for i, run in ipairs(runs) do ids[i] = run[1] end
local seen = #ids > 0 and call('HMGET', prefix .. 'versions', unpack(ids))

local versions, places, lanes, gone, ahead = {}, {}, {}, {}, false
for i, run in ipairs(runs) do
  local id, version, place, account = run[1], run[2], run[3], run[5]
  if not seen[i] or tonumber(seen[i]) < tonumber(version) then
    local kind, ticket = kind_named(run[4]), id .. ':' .. version
    if seen[i] then remove(id, seen[i], kind, account) end
    versions[#versions + 1], versions[#versions + 2] = id, version
    if place then
      places[#places + 1], places[#places + 2] = place, id
      local key = kind.lanes .. account
      local lane = lanes[key] or {kind = kind, account = account, first = place}
      lanes[key], lane[#lane + 1], lane[#lane + 2] = lane, place, ticket
    else
      gone[#gone + 1] = ticket
    end
  elseif seen[i] ~= version then
    ahead = true
  end
end

call_with('HSET', 'versions', versions)
call_with('ZADD', 'queue', places)
for key, lane in pairs(lanes) do
  call('ZADD', key, unpack(lane))
  -- The runs come in order, so a lane's first is its best.
  call('ZADD', lane.kind.heads, 'LT', lane.first, lane.account)
  touched_kinds[lane.kind.name] = lane.kind
end
bury(gone)
if request.outbox and request.last then
  call('ZADD', prefix .. 'delivered', now, request.outbox)
  call('ZREMRANGEBYSCORE', prefix .. 'delivered', '-inf', now - DELIVERED_SECONDS)
end

local reply = assign()
reply.ahead = ahead
return finish(reply)
