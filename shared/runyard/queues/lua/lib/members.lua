-- Adding machines to the sets of what they offer, and taking them out of every key.

local function list_abilities(machine, present)
  for flow in pairs(machine.flows) do set_membership('flow:' .. flow, machine.name, present) end
  for label in pairs(machine.labels) do set_membership('label:' .. label, machine.name, present) end
end

local function unlist(machine)
  list_abilities(machine, false)
  set_membership('free', machine.name, false)
  for account in pairs(machine.signed_in) do list_idle(machine.name, account, false) end
end

local function forget_worker(machine)
  if machine.worker then
    call('HDEL', prefix .. 'declared', machine.worker)
    set_membership('offers:' .. machine.worker, machine.name, false)
  end
end

local function remove_machine(machine)
  unlist(machine)
  forget_worker(machine)
  call('HDEL', prefix .. 'profiles', machine.name)
  call('HDEL', prefix .. 'loads', machine.name)
  machines[machine.name], changed_machines[machine.name] = false, nil
end
