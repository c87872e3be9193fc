-- An agent's turn: frees the slots of finished runs, and collects what is assigned to it.
--
-- Request: worker, generation (the number of its latest declaration)
--          done     {machine: [ticket, ...]}
--          declare  {machine: {ticket: [account, kind]}}: all that it really holds. Whatever else
--                   Redis has on those machines never started, and goes back to its place
--          asking   with `declare`: whether it wants work
-- Reply:   claims   {machine: {version, runs: [ticket, account, kind, ticket, ...]}}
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

for name, tickets in pairs(request.done) do
  local machine = machine_named(name)
  if machine and machine.worker == worker then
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
reply.claims = {}
for name, machine in pairs(own) do
  local load, runs = machine.load, {}
  for i, ticket in ipairs(load.offers) do
    local hold = load.holds[ticket]
    runs[3 * i - 2], runs[3 * i - 1], runs[3 * i] = ticket, hold[1], hold[2]
  end
  if #runs > 0 then reply.claims[name] = {version = machine.version, runs = runs} end
  load.offers = {}
end
return finish(reply)
