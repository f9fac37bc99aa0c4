-- Settles one bill: reads every counter, decides, and only then writes, because a script's writes
-- survive its later error. The window is that of ../window.rs, in microseconds.
--
-- KEYS are accounts. An account is a run of logs, and a log is a header and its older entries.
-- ARGV[1] is the charges. The reply is a reading for each. Numbers stay packed as doubles
-- throughout, since `tostring` would round a time.
local CHARGE = '<Hc8dddB' -- account, rule, period, limit, units, shadow
local HEADER = '<c8ddddH' -- rule, period, used, the newest entry's time and units, bytes of entries
local ENTRY, ENTRY_SIZE = '<dd', 16 -- time, units
local READING = '<ddd' -- used, wait (-1 for never), reset
local RESOLUTION = 64

local pack, unpack_at, sub, call = struct.pack, struct.unpack, string.sub, redis.call
local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]
local accounts = call('MGET', unpack(KEYS))
local charges = ARGV[1]

-- Finds the log of a rule and period, and gives its header and the span of its entries. A period
-- that is new to a rule starts from the rule's longest log, so that changing it keeps the usage.
local function find(account, rule, period)
  local at, longest, used, time, units, from, to = 1, 0, 0, 0, 0, 1, 1
  while at <= #account do
    local its_rule, its_period, its_used, its_time, its_units, size, entries = unpack_at(HEADER, account, at)
    if its_rule == rule and its_period == period then
      return its_used, its_time, its_units, entries, entries + size, at
    elseif its_rule == rule and its_period > longest then
      longest, used, time, units, from, to = its_period, its_used, its_time, its_units, entries, entries + size
    end
    at = entries + size
  end
  return used, time, units, from, to, 0
end

local plans, enforced_fit, shadow_fit, at = {}, true, true, 1
while at <= #charges do
  local key, rule, period, limit, units, shadow
  key, rule, period, limit, units, shadow, at = unpack_at(CHARGE, charges, at)
  local account = accounts[key] or ''
  local used, newest, newest_units, from, to, place = find(account, rule, period)

  local oldest = newest
  if newest + period <= now then
    used, from = 0, to
  end
  while from < to do
    local time, expired = unpack_at(ENTRY, account, from)
    if time + period > now then
      oldest = time
      break
    end
    used, from = used - expired, from + ENTRY_SIZE
  end

  local wait, excess = 0, used + units - limit
  if excess > 0 then
    wait = units > limit and -1 or newest + period - now
    for entry = from, to - 1, ENTRY_SIZE do
      local time, freed = unpack_at(ENTRY, account, entry)
      excess = excess - freed
      if excess <= 0 then
        wait = time + period - now
        break
      end
    end
    shadow_fit, enforced_fit = false, enforced_fit and shadow == 1
  end

  -- The log as it is to be, should the bill be paid.
  local log, paid_oldest, expiry
  if enforced_fit and units > 0 then
    local time = now > newest and now or newest
    local merges_from = limit > RESOLUTION and time - time % (period / RESOLUTION) or time
    local entries, merged = from < to and sub(account, from, to - 1) or '', units
    if used > 0 and newest >= merges_from then
      merged = units + newest_units
    elseif used > 0 then
      entries = entries .. pack(ENTRY, newest, newest_units)
    end
    log = pack(HEADER, rule, period, used + units, time, merged, #entries) .. entries
    paid_oldest, expiry = entries == '' and time or oldest, time + period
  end
  plans[#plans + 1] = { key, place, shadow, used, units, wait, period, oldest, log, paid_oldest, expiry }
end

local reply, logs, expiries, replaced = {}, {}, {}, {}
for i = 1, #plans do
  local key, place, shadow, used, units, wait, period, oldest, log, paid_oldest, expiry = unpack(plans[i], 1, 11)
  if log and enforced_fit and (shadow == 0 or shadow_fit) then
    used, oldest = used + units, paid_oldest
    logs[key], replaced[place * #KEYS + key] = (logs[key] or '') .. log, true
    expiries[key] = expiry > (expiries[key] or 0) and expiry or expiries[key]
  end
  reply[i] = pack(READING, used, wait, used > 0 and oldest + period - now or 0)
end

-- Logs that this bill left alone stay for as long as they count, whichever policy wrote them.
for key, written in pairs(logs) do
  local account, place = accounts[key] or '', 1
  while place <= #account do
    local _, period, _, time, _, size, entries = unpack_at(HEADER, account, place)
    if not replaced[place * #KEYS + key] and time + period > now then
      written = written .. sub(account, place, entries + size - 1)
      expiries[key] = time + period > expiries[key] and time + period or expiries[key]
    end
    place = entries + size
  end
  logs[key] = written
end
for key, written in pairs(logs) do
  call('SET', KEYS[key], written, 'PX', string.format('%d', (expiries[key] - now) / 1000 + 2))
end
return table.concat(reply)
