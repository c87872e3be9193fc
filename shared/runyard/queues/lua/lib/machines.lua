-- Machines, and the filters that serve both assignment and `explain`.
--
-- A machine is its profile from Postgres (name, version, worker, slots, flows, labels, signed_in,
-- maintenance, draining, offline_since) plus its load:
--   asking  whether its agent has said what it holds, and answers offers
--   holds   ticket -> {account, kind, place}, for each run that is offered or running there
--   offers  the tickets that its agent has not collected yet
-- From those follow `executing` (account -> runs) and `sessions` (the slots in use).

local machines, changed_machines = {}, {}

local function occupy(machine, account)
  local runs = machine.executing[account]
  if account == '' or not (runs or machine.signed_in[account]) then
    machine.sessions = machine.sessions + 1
  end
  machine.executing[account] = (runs or 0) + 1
end

local function count_sessions(machine)
  machine.executing, machine.sessions = {}, 0
  for _ in pairs(machine.signed_in) do machine.sessions = machine.sessions + 1 end
  for _, hold in pairs(machine.load.holds) do occupy(machine, hold[1]) end
end

local function empty_load() return {asking = false, holds = {}, offers = {}, counted = {}} end

local function machine_named(name)
  if machines[name] == nil then
    local profile = call('HGET', prefix .. 'profiles', name)
    local machine = profile and cjson.decode(profile)
    if machine then
      local load = call('HGET', prefix .. 'loads', name)
      machine.load = load and cmsgpack.unpack(load) or empty_load()
      count_sessions(machine)
    end
    machines[name] = machine
  end
  return machines[name]
end

local function why_not_ready(machine)
  if not machine.worker then return 'offline' end
  if machine.draining then return 'shutting_down' end
  if machine.maintenance then return 'maintenance' end
  if not machine.load.asking then return 'not_responding' end
end

local function why_not_capable(machine, kind)
  if not machine.flows[kind.flow] then return 'missing_flow' end
  for _, label in ipairs(kind.labels) do
    if not machine.labels[label] then return 'missing_label' end
  end
end

local function why_no_session(machine, kind, account)
  if kind.attended then
    if not machine.signed_in[account] then return 'not_signed_in' end
    if machine.executing[account] then return 'session_busy' end
  else
    if machine.sessions >= machine.slots then return 'no_free_slot' end
    if account ~= '' and (machine.signed_in[account] or machine.executing[account]) then
      return 'session_open'
    end
  end
end

-- The first filter that rejects the machine, or nil if it is a candidate.
local function obstacle(machine, kind, account)
  return why_not_ready(machine) or why_not_capable(machine, kind)
    or why_no_session(machine, kind, account)
end

-- Returns whether the account has an idle session anywhere.
local function list_idle(name, account, idle)
  set_membership('idle:' .. account, name, idle)
  local anywhere = call('EXISTS', prefix .. 'idle:' .. account) == 1
  if set_membership('idle', account, anywhere) == 1 and anywhere then unpark('idle') end
  return anywhere
end

-- Brings the sets that narrow the search for a candidate into line with a machine.
local function relist(machine)
  local ready = not why_not_ready(machine)
  local free = ready and machine.sessions < machine.slots
  local freed = set_membership('free', machine.name, free) == 1 and free
  for _, need in ipairs(freed and call('SMEMBERS', prefix .. 'parked') or {}) do
    if machine.flows[string.match(need, '^flow:(.*)')]
      or machine.labels[string.match(need, '^label:(.*)')] then unpark(need) end
  end
  for account in pairs(machine.signed_in) do
    list_idle(machine.name, account, ready and not machine.executing[account])
  end
end

local function note_change(machine)
  recount(machine.load)
  count_sessions(machine)
  relist(machine)
  changed_machines[machine.name] = machine
end

-- Returns the machine's offers to the queue.
local function withdraw_offers(machine)
  local load = machine.load
  for _, ticket in ipairs(load.offers) do
    requeue(ticket, load.holds[ticket])
    load.holds[ticket] = nil
  end
  load.offers = {}
  call('ZREM', prefix .. 'offered', machine.name)
end

local function save_machines()
  save_usage()
  for name, machine in pairs(changed_machines) do
    call('HSET', prefix .. 'loads', name, cmsgpack.pack(machine.load))
  end
end
