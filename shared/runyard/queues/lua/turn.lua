-- An agent's turn: frees the slots of finished runs, and collects what is assigned to it.
--
-- Request: worker, generation (the number of its latest declaration)
--          taken    {machine: [ticket, ...]}: offers that it has started from their wake-up
--          done     {machine: [ticket, ...]}
--          declare  {machine: {ticket: [account, kind]}}: all that it really holds. Whatever else
--                   Redis has on those machines never started, and goes back to its place
--          asking   with `declare`: whether it wants work
-- Reply:   claims   {machine: its offers}, and the time `at` which they were collected
--          or undeclared (it must declare), or unknown (Redis has yet to hear that it joined)
--include group
--include lanes
--include limits
--include machines
--include assign

if group.phase ~= 'live' then return STALE end

local worker, own = request.worker, {}
local generation = tonumber(call('HGET', prefix .. 'declared', worker))
-- A request that timed out may still arrive, after the declaration that made up for it.
if request.declare and request.generation > (generation or 0) then
  for name in pairs(request.declare) do
    local machine = machine_named(name)
    if not machine or machine.worker ~= worker then return '{"unknown":true}' end
  end
  call('HSET', prefix .. 'declared', worker, request.generation)
elseif request.declare or request.generation ~= generation then
  return '{"undeclared":true}'
end

-- Returns whether they were all still on offer.
local function collect(machine, tickets)
  local offers, wanted = machine.load.offers, {}
  for _, ticket in ipairs(tickets) do wanted[ticket] = true end
  machine.load.offers, changed_machines[machine.name] = {}, machine
  for _, ticket in ipairs(offers) do
    if not wanted[ticket] then table.insert(machine.load.offers, ticket) end
  end
  return #offers - #machine.load.offers == #tickets
end

for name, tickets in pairs(request.taken) do
  local machine = machine_named(name)
  local agreed = machine and machine.worker == worker and collect(machine, tickets)
  if not (agreed or request.declare) then return '{"undeclared":true}' end
end

for name, tickets in pairs(request.done) do
  local machine = machine_named(name)
  if machine and machine.worker == worker then
    -- A run that started from a wake-up may have been taken back, and be on offer again.
    if machine.load.offers[1] then collect(machine, tickets) end
    for _, ticket in ipairs(tickets) do machine.load.holds[ticket] = nil end
    note_change(machine)
  end
  bury(tickets)
end

for name, holds in pairs(request.declare or {}) do
  local machine = machine_named(name)
  withdraw_offers(machine)
  for ticket, hold in pairs(machine.load.holds) do
    if not holds[ticket] then requeue(ticket, hold) end
  end
  machine.load.holds, machine.load.asking = holds, request.asking
  note_change(machine)
end

for _, name in ipairs(call('SPOP', prefix .. 'offers:' .. worker, '100000')) do
  local machine = machine_named(name)
  own[name], changed_machines[name] = machine, machine
  call('ZREM', prefix .. 'offered', name)
  if not request.declare and not machine.load.asking then
    machine.load.asking = true
    relist(machine)
  end
end

local reply = assign(worker, own)
reply.claims, reply.at = {}, clock
for name, machine in pairs(own) do
  if machine.load.offers[1] then reply.claims[name] = claim_of(machine) end
  machine.load.offers = {}
end
return finish(reply)
