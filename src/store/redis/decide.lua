-- Settles one bill: reads every counter, decides, and only then writes, because a script's writes
-- survive its later error. The window is that of ../window.rs, in microseconds.
--
-- KEYS are accounts. An account is its expiry and a run of logs, and a log is a header and its older
-- entries. ARGV[1] is the charges, shadow ones last. The reply is a reading for each, as if it were
-- paid where it fits. Numbers stay packed as doubles throughout, since `tostring` would round a time.
local EXPIRY, FIRST_LOG, NEW_ACCOUNT = '<d', 9, '\0\0\0\0\0\0\0\0'
local HEADER = '<c8ddddH' -- rule, period, used, the newest entry's time and units, bytes of entries
local ENTRY, ENTRY_SIZE = '<dd', 16 -- time, units
local CHARGE = '<Hc8dddB' -- account, rule, period, limit, units, shadow
local READING = '<ddd' -- used, wait (-1 for never), reset
local RESOLUTION = 64

local pack, read, sub, call = struct.pack, struct.unpack, string.sub, redis.call
local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]
local stored = call('MGET', unpack(KEYS))

-- Finds a rule's log of this period or, given none, its longest. Gives where the log starts, its
-- numbers, and the span of its entries. Where there is none, that is an empty log at the end.
local function find(account, rule, period)
  local at, longest = FIRST_LOG, 0
  while at <= #account do
    local its_rule, its_period, used, time, units, size, entries = read(HEADER, account, at)
    if its_rule == rule and its_period == period then
      return at, used, time, units, entries, entries + size
    elseif its_rule == rule and not period and its_period > longest then
      longest = its_period
    end
    at = entries + size
  end
  if longest > 0 then
    return find(account, rule, longest)
  end
  return at, 0, 0, 0, at, at
end

-- The accounts as they will be if all is paid, and if all but the shadow charges are.
local paid, paid_but_shadow, fits, shadow_fits = {}, nil, true, true
local charges, at, reply = ARGV[1], 1, ''
while at <= #charges do
  local key, rule, period, limit, units, shadow
  key, rule, period, limit, units, shadow, at = read(CHARGE, charges, at)
  if shadow == 1 and not paid_but_shadow then
    paid_but_shadow = { unpack(paid, 1, #KEYS) }
  end

  local account = paid[key] or stored[key] or NEW_ACCOUNT
  local log, start, used, newest, newest_units, from, to = account, find(account, rule, period)
  local finish = to
  -- A period that is new to a rule starts from its longest log, so that changing it keeps the usage.
  if start == finish and stored[key] then
    log, used, newest, newest_units, from, to = stored[key], select(2, find(stored[key], rule))
  end

  local oldest = newest
  if newest + period <= now then
    used, from = 0, to
  end
  while from < to do
    local time, expired = read(ENTRY, log, from)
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
      local time, freed = read(ENTRY, log, entry)
      excess = excess - freed
      if excess <= 0 then
        wait = time + period - now
        break
      end
    end
    fits, shadow_fits = fits and shadow == 1, false
  elseif units > 0 then
    local time = now > newest and now or newest
    local merges_from = limit > RESOLUTION and time - time % (period / RESOLUTION) or time
    local entries, merged = sub(log, from, to - 1), units
    if used > 0 and newest >= merges_from then
      merged = units + newest_units
    elseif used > 0 then
      entries = entries .. pack(ENTRY, newest, newest_units)
    end
    used, oldest = used + units, entries == '' and time or oldest
    local expiry = read(EXPIRY, account)
    paid[key] = pack(EXPIRY, expiry > time + period and expiry or time + period)
      .. sub(account, FIRST_LOG, start - 1)
      .. pack(HEADER, rule, period, used, time, merged, #entries)
      .. entries
      .. sub(account, finish)
  end
  reply = reply .. pack(READING, used, wait, used > 0 and oldest + period - now or 0)
end

if fits then
  local accounts = shadow_fits and paid or paid_but_shadow
  for key = 1, #KEYS do
    if accounts[key] then
      local lifetime = (read(EXPIRY, accounts[key]) - now) / 1000 + 2
      call('SET', KEYS[key], accounts[key], 'PX', string.format('%d', lifetime))
    end
  end
end
return reply
