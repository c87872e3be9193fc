-- Brings the group's settings and members into line with Postgres.
--
-- Request: version, extended, limits, members (every name), and the profiles that changed after
--          `since`, which are all of them if the limits have
--include group
--include lanes
--include limits
--include machines
--include members
--include assign

if not accepting then return STALE end
if request.version <= group.version or request.since > group.version then
  return finish(assign())
end

local function requeue_holds(machine)
  withdraw_offers(machine)
  for ticket, hold in pairs(machine.load.holds) do requeue(ticket, hold) end
end

local function same_keys(a, b)
  for key in pairs(a) do if not b[key] then return false end end
  for key in pairs(b) do if not a[key] then return false end end
  return true
end

group.limits = request.limits
call('HSET', prefix .. 'state', 'limits', cjson.encode(group.limits))

local abilities_changed, members = false, {}
for _, name in ipairs(request.members) do members[name] = true end
for _, name in ipairs(call('HKEYS', prefix .. 'profiles')) do
  if not members[name] then
    requeue_holds(machine_named(name))
    uncount(machine_named(name).load)
    remove_machine(machine_named(name))
    abilities_changed = true
  end
end

for _, machine in ipairs(request.profiles) do
  local before = machine_named(machine.name)
  call('HSET', prefix .. 'profiles', machine.name, cjson.encode(machine))
  machine.load = empty_load()
  if before then
    unlist(before)
    if before.worker == machine.worker then
      withdraw_offers(before)
      machine.load = before.load
    else
      requeue_holds(before)
      uncount(before.load)
      forget_worker(before)
    end
  end
  abilities_changed = abilities_changed or not before
    or not (same_keys(before.flows, machine.flows) and same_keys(before.labels, machine.labels))
  machines[machine.name] = machine
  list_abilities(machine, true)
  note_change(machine)
end

if abilities_changed or request.extended ~= group.extended then
  for _, key in ipairs(LISTINGS) do
    for _, name in ipairs(call('ZRANGE', prefix .. key, '0', '-1')) do
      touched_kinds[name] = kind_named(name)
    end
  end
end

group.version, group.extended = request.version, request.extended
call('HSET', prefix .. 'state', 'version', group.version, 'extended', group.extended and '1' or '0')
return finish(assign())
