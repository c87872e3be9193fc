-- What every script starts with: its arguments, and the state of its group.
--
-- KEYS[1]  the prefix of the group's keys, which holds their hash tag
-- ARGV     the installation's id, the prefix of the wake-up channels, a JSON request, a random seed
--
-- The keys, after the prefix:
--   state                  hash: epoch, phase, version, extended, limits, and a rebuild's token
--                          and cursor
--   usage                  hash: limit -> the runs under it that are offered or running
--   queue                  sorted set: run id by place
--   versions               hash: run id -> the latest version seen
--   lane:<kind>\n<account> sorted set: ticket by place. Runs in a lane are interchangeable
--   heads:<kind>           sorted set: account by the place of its lane's first run
--   kinds, attended        sorted sets: unattended, and attended, kinds by their first place
--   unservable             the same, of those that are parked, or of which no member is capable
--   parked, parked:<need>  sets: the keys that kinds are parked under; those kinds
--   graves                 list: tickets that left lately, whose versions are kept for a while
--   delivered              sorted set: an outbox row's mark by the time it was delivered
--   doomed                 hash: ticket -> a verdict that Postgres has yet to confirm
--   profiles, loads        hashes: machine -> what Postgres says of it; what it holds
--   flow:<f>, label:<l>    sets of the machines that have it
--   free                   set of the machines that are ready and have a free slot
--   idle, idle:<account>   sets: accounts with an idle session on a ready machine; those machines
--   declared               hash: worker -> the number of its latest declaration
--   offered                sorted set: machine by the time of its oldest offer
--   offers:<worker>        set of that worker's machines that it has to ask about
--
-- A kind is a mode's initial, a flow and the required labels, joined by tabs. An account is a
-- case-folded user name, empty for none. A ticket is "<run id>:<version>". Places stay strings on
-- their way through, since Lua prints only 14 digits of a number.

local call = redis.call
local prefix, channels, request = KEYS[1], ARGV[2], cjson.decode(ARGV[3])
local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6

-- A restart, failover or restore changes the server's run id, and a flush removes the state.
-- LAYOUT is raised when the keys change shape, so that those of an older release are rebuilt.
local LAYOUT = '3'
local info = call('INFO', 'server')
local run_id_at = string.find(info, 'run_id:', 1, true) + 7
local epoch = LAYOUT .. ARGV[1] .. string.sub(info, run_id_at, run_id_at + 39)
local state = call('HMGET', prefix .. 'state', 'epoch', 'phase', 'version', 'extended', 'limits')
local group = {
  phase = state[1] == epoch and state[2] or 'stale', -- stale, wiping, loading or live
  version = tonumber(state[3]) or 0,
  extended = state[4] == '1',
  limits = cjson.decode(state[5] or '[]'), -- [{name, at_most, flows}, ...]
}
local accepting = group.phase == 'loading' or group.phase == 'live'
local STALE = '{"stale":true}'

-- Calls a variadic command in pieces that fit Lua's stack.
local function call_with(command, key, list)
  for first = 1, #list, 2000 do
    call(command, prefix .. key, unpack(list, first, math.min(first + 1999, #list)))
  end
end

local function set_membership(key, member, present)
  return call(present and 'SADD' or 'SREM', prefix .. key, member)
end

local LISTINGS = {'kinds', 'attended', 'unservable'}
local kinds = {}
local function kind_named(name)
  local kind = kinds[name]
  if not kind then
    local parts = string.gmatch(name, '[^\t]+')
    kind = {name = name, attended = parts() == 'a', flow = parts(), labels = {}}
    kind.heads, kind.lanes = prefix .. 'heads:' .. name, prefix .. 'lane:' .. name .. '\n'
    kind.listing = prefix .. (kind.attended and 'attended' or 'kinds')
    kind.needs = {prefix .. 'flow:' .. kind.flow}
    for label in parts do
      table.insert(kind.labels, label)
      table.insert(kind.needs, prefix .. 'label:' .. label)
    end
    kinds[name] = kind
  end
  return kind
end
