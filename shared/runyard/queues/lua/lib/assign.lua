-- The assignment algorithm. Every script that changes something ends with `assign`.
--
-- It visits lane heads in queue order. Assigning only ever takes room away, so a head that was
-- skipped stays blocked for the rest of the pass, and each kind needs one forward cursor.

local MOST_DECISIONS = 1000
local KINDS_AT_ONCE, FIRST_HEADS = 16, 16
local OFFER_SECONDS = 2
local LONG_OFFLINE_SECONDS = 12 * 3600

math.randomseed(tonumber(ARGV[4], 16))

-- Picks uniformly among the candidates in `pool`, and drops the machines that have filled up.
local function pick(pool, kind, account)
  local untried = #pool
  while untried > 0 do
    local i = untried > 1 and math.random(untried) or 1
    local name = pool[i]
    local machine = machine_named(name)
    local why = obstacle(machine, kind, account)
    if not why then return machine end
    pool[i], pool[untried] = pool[untried], name
    if why == 'no_free_slot' then table.remove(pool, untried) end
    untried = untried - 1
  end
end

local function candidate(cursor)
  local kind, account = cursor.kind, cursor.account
  if kind.attended then
    return pick(call('SMEMBERS', prefix .. 'idle:' .. account), kind, account)
  end
  if not cursor.pool then
    cursor.pool = call('SINTER', prefix .. 'free', unpack(kind.needs))
    if #cursor.pool == 0 and group.extended then park(kind, cursor.place) end
  end
  return pick(cursor.pool, kind, account)
end

-- With extended prioritization off: whether a first run that has no candidate waits, or fails.
local function waits(cursor)
  local kind = cursor.kind
  if not kind.attended and #cursor.pool == 0 then return true end
  local some_ready = false
  for _, name in ipairs(call('SINTER', unpack(kind.needs))) do
    local machine = machine_named(name)
    if not why_not_ready(machine) then
      some_ready = true
      if why_no_session(machine, kind, cursor.account) == 'session_busy' then return true end
    elseif machine.worker or now - machine.offline_since < LONG_OFFLINE_SECONDS then
      return true
    end
  end
  return not some_ready
end

-- Heads are read in pages, each twice as long as what was visited of the one before.
local function advance(cursor)
  local page, at = cursor.page, cursor.at + 2
  if not (page and page[at]) then
    local after, size = '-inf', FIRST_HEADS
    if at > 1 then after, size = '(' .. cursor.place, at - 1 end
    page = call('ZRANGEBYSCORE', cursor.heads, after, '+inf', 'WITHSCORES', 'LIMIT', '0', size)
    cursor.page, cursor.page_end, at = page, tonumber(page[#page]), 1
  end
  cursor.at, cursor.account, cursor.place = at, page[at], page[at + 1]
  cursor.order = tonumber(cursor.place)
  return cursor.account
end

local function open(cursor)
  cursor.heads, cursor.at = cursor.kind.heads, -1
  if cursor.kind.attended and group.extended then
    -- Only the lanes of users with an idle session, however many others are waiting.
    cursor.heads = prefix .. 'scratch:' .. cursor.kind.name
    local lanes = call(
      'ZINTERSTORE', cursor.heads, '2', cursor.kind.heads, prefix .. 'idle', 'WEIGHTS', '1', '0')
    if lanes == 0 then return park(cursor.kind, cursor.place) end
  end
  return advance(cursor)
end

local function take_head(cursor)
  local kind, account = cursor.kind, cursor.account
  local ticket = call('ZPOPMIN', kind.lanes .. account)[1]
  local place = refile_lane(kind, account)
  if place and cursor.heads ~= kind.heads then call('ZADD', cursor.heads, place, account) end
  if place and tonumber(place) < cursor.page_end then cursor.page = nil end -- It lacks this head.
  return ticket, {account, kind.name, cursor.place}
end

local function lapse_offers()
  local late = call('ZRANGEBYSCORE', prefix .. 'offered', '-inf', now - OFFER_SECONDS)
  for _, name in ipairs(late) do
    local machine = machine_named(name)
    withdraw_offers(machine)
    machine.load.asking = false
    note_change(machine)
  end
end

-- The next to visit is the last cursor.
local function line_up(cursors, cursor)
  local at = #cursors
  while at > 0 and cursors[at].order < cursor.order do at = at - 1 end
  table.insert(cursors, at + 1, cursor)
end

-- Lines up the next kinds of a listing. They may be thousands, and most passes need only a few.
local function read_kinds(cursors, listing)
  local found = call('ZRANGEBYSCORE', prefix .. listing.key, listing.after, '+inf',
    'WITHSCORES', 'LIMIT', '0', KINDS_AT_ONCE)
  for i = #found - 1, 1, -2 do
    line_up(cursors, {
      name = found[i], listing = listing, place = found[i + 1], order = tonumber(found[i + 1])})
  end
  local last = found[2 * KINDS_AT_ONCE]
  listing.after, listing.read_to = last and '(' .. last, tonumber(last) or math.huge
end

-- A listing's `room` is how many machines are free, or how many accounts have an idle session.
local function listing_of(key, room)
  return {key = key, room = call('SCARD', prefix .. room), after = '-inf', read_to = -math.huge}
end

local function is_full(listing) return group.extended and listing.room == 0 end

-- Whether a run that has just gone to this machine has taken one from its listing's room.
local function used_up(machine, cursor)
  if cursor.kind.attended then return not list_idle(machine.name, cursor.account, false) end
  return machine.sessions >= machine.slots
end

-- Decides on runs until none can be assigned or failed. Returns whether it stopped short of that.
local function decide(offered_to)
  local cursors, opened, taken = {}, {}, {}
  local listings = {listing_of('kinds', 'free'), listing_of('attended', 'idle')}

  while #taken < MOST_DECISIONS do
    for _, listing in ipairs(listings) do
      local next_order = cursors[1] and cursors[#cursors].order or math.huge
      if next_order > listing.read_to and not is_full(listing) then read_kinds(cursors, listing) end
    end
    local cursor, more = table.remove(cursors), false
    if not cursor then
      break
    elseif is_full(cursor.listing) then
      more = false
    elseif group.limits[1] and limit_reached(kind_named(cursor.name)) then
      more = false
    elseif not cursor.kind then
      cursor.kind, opened[#opened + 1] = kind_named(cursor.name), cursor
      more = open(cursor)
    else
      local machine = candidate(cursor)
      if not machine and not group.extended and waits(cursor) then break end
      if machine or not group.extended then
        local ticket, hold = take_head(cursor)
        taken[#taken + 1] = id_of(ticket)
        if machine then
          local load = machine.load
          load.holds[ticket], load.offers[#load.offers + 1] = hold, ticket
          occupy(machine, cursor.account)
          count_towards_limits(load, cursor.kind)
          offered_to[machine.name] = machine
          if used_up(machine, cursor) then cursor.listing.room = cursor.listing.room - 1 end
        else
          call('HSET', prefix .. 'doomed', ticket, cjson.encode({hold = hold, version = group.version}))
        end
      end
      more = not is_full(cursor.listing) and (cursor.kind.attended or #cursor.pool > 0)
        and advance(cursor)
    end
    if more then line_up(cursors, cursor) end
  end

  call_with('ZREM', 'queue', taken)
  for _, cursor in ipairs(opened) do
    if cursor.heads ~= cursor.kind.heads then call('DEL', cursor.heads) end
  end
  return #taken == MOST_DECISIONS
end

-- A machine's offers as its agent gets them: {version, runs: [ticket, account, kind, ticket, ...]}.
local function claim_of(machine)
  local load, runs = machine.load, {}
  for i, ticket in ipairs(load.offers) do
    local hold = load.holds[ticket]
    runs[3 * i - 2], runs[3 * i - 1], runs[3 * i] = ticket, hold[1], hold[2]
  end
  return {version = machine.version, runs = runs}
end

-- Assigns, and sends their offers to the agents other than `caller`, whose machines go into `own`
-- instead. Returns the fields that every reply has.
local function assign(caller, own)
  local offered_to, woken = {}, {}
  local more = clear_graves(2000)
  lapse_offers()
  refile_kinds()
  if group.phase == 'live' then
    more = decide(offered_to) or more
    refile_kinds()
  end
  for name, machine in pairs(offered_to) do
    relist(machine)
    changed_machines[name] = machine
    if machine.worker == caller then
      own[name] = machine
    else
      call('ZADD', prefix .. 'offered', 'NX', now, name)
      set_membership('offers:' .. machine.worker, name, true)
      woken[machine.worker] = woken[machine.worker] or {}
      woken[machine.worker][name] = claim_of(machine)
    end
  end
  for worker, claims in pairs(woken) do
    call('PUBLISH', channels .. worker, cjson.encode({at = clock, claims = claims}))
  end
  return {more = more, doomed = call('EXISTS', prefix .. 'doomed') == 1, version = group.version}
end

local function finish(reply)
  save_machines()
  return cjson.encode(reply)
end
