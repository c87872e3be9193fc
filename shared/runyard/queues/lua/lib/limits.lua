-- A group's limits. A machine's load has what it `counted` towards each, and `usage` has the sums.

local usage = {}

local function used(name)
  usage[name] = usage[name] or tonumber(call('HGET', prefix .. 'usage', name)) or 0
  return usage[name]
end

local function add_usage(load, name, runs)
  usage[name] = used(name) + runs
  load.counted[name] = (load.counted[name] or 0) + runs
end

local function uncount(load)
  for name, runs in pairs(load.counted) do add_usage(load, name, -runs) end
  load.counted = {}
end

local function count_towards_limits(load, kind)
  for _, limit in ipairs(group.limits) do
    if limit.flows[kind.flow] then add_usage(load, limit.name, 1) end
  end
end

local function recount(load)
  uncount(load)
  if group.limits[1] then
    for _, hold in pairs(load.holds) do count_towards_limits(load, kind_named(hold[2])) end
  end
end

-- The first limit that holds back runs of this kind, if any.
local function limit_reached(kind)
  for _, limit in ipairs(group.limits) do
    if limit.flows[kind.flow] and used(limit.name) >= limit.at_most then return limit end
  end
end

local function save_usage()
  for name, runs in pairs(usage) do
    if runs == 0 then call('HDEL', prefix .. 'usage', name)
    else call('HSET', prefix .. 'usage', name, runs) end
  end
end
