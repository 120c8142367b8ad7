-- Sliding log, and concurrency limit, whose entries are leases.
--
-- Stored: a list. Element 0 is a record of newestMicros, used, oldestMicros and entryCount. The entries
-- follow, oldest first, in decimal: "time" for a cost of 1, "time:cost", or "time:cost:leaseID".
-- It expires a window after the newest entry.

local format = string.format
local cutoffMicros = nowMicros - windowMicros

-- Estimates that are subtracted from budgetMicros. A few entries are free, or a busy log could
-- exhaust the budget in every call.
local FREE_ENTRIES, SEARCH_MICROS, PARSE_MICROS, COMPARE_MICROS = 8, 70, 0.8, 0.03

local newestMicros, used, oldestMicros, entryCount
local storedType -- 'list', 'other', or nil if the key does not exist

local function formatEntry(timeMicros, cost, leaseID)
  if leaseID ~= 0 then return format('%d:%d:%d', timeMicros, cost, leaseID) end
  return cost == 1 and format('%d', timeMicros) or format('%d:%d', timeMicros, cost)
end

-- A damaged or missing entry has the time 0.
local function getTime(key, index)
  local timeMicros = tonumber(string.match(call('LINDEX', key, format('%d', index)) or '', '^%d+') or 0)
  return timeMicros < 2 ^ 53 and timeMicros or 0
end

-- Extends sums up to lastIndex, where sums[i] is the units in the oldest i entries. Returns the last sum.
local function extendSums(key, sums, lastIndex)
  local knownCount, match = #sums, string.match
  local entries, units = call('LRANGE', key, format('%d', knownCount + 1), format('%d', lastIndex)), sums[knownCount] or 0
  for i = 1, #entries do
    units = units + (match(entries[i], '^%d*:(%d+)') or 1)
    sums[knownCount + i] = units
  end
  if #sums > FREE_ENTRIES then budgetMicros = budgetMicros - #entries * PARSE_MICROS end
  return units
end

-- Returns how many entries have expired, given that the first has, and the time of the next one.
local function countExpired(key)
  local low, high = 1, 2
  local highMicros = getTime(key, high)
  while highMicros <= cutoffMicros and high < entryCount do
    low = high
    high = math.min(high * 2, entryCount)
    highMicros = getTime(key, high)
  end
  while high - low > 1 do
    local middle = math.floor((low + high) / 2)
    local middleMicros = getTime(key, middle)
    if middleMicros > cutoffMicros then high, highMicros = middle, middleMicros else low = middle end
  end
  if low > FREE_ENTRIES then budgetMicros = budgetMicros - SEARCH_MICROS end
  return low, highMicros
end

local function saveHead(key)
  local head = encodeRecord(newestMicros, used, oldestMicros, entryCount)
  call('LSET', key, '0', head)
  return head
end

-- Removes expired entries, as many as the budget allows. Returns the new head, or nil if the log is damaged.
local function trim(key)
  local count, nextMicros = countExpired(key)
  if nextMicros <= cutoffMicros then return nil end
  local units = count
  if used ~= entryCount then
    local maxCount = FREE_ENTRIES + math.floor(math.max(budgetMicros, 0) / PARSE_MICROS)
    if count > maxCount then count, nextMicros = maxCount, getTime(key, maxCount + 1) end
    units = extendSums(key, {}, count)
  end
  if count >= entryCount or units >= used then return nil end
  used, oldestMicros, entryCount = used - units, nextMicros, entryCount - count
  call('LTRIM', key, format('%d', count), '-1')
  return saveHead(key)
end

local function load(key)
  local head = redis.pcall('LINDEX', key, '0')
  storedType = head and 'list' or nil
  if type(head) == 'table' then
    if not string.find(head.err, 'WRONGTYPE') then error(head) end
    head, storedType = nil, 'other'
  end
  newestMicros, used, oldestMicros, entryCount = decodeRecord(key, head)
  if newestMicros and newestMicros > cutoffMicros and entryCount > 0 and entryCount <= used then
    if oldestMicros <= cutoffMicros then head = trim(key) end
    if head and oldestMicros <= cutoffMicros then return end
    if head then return used, head end
  end
  newestMicros, used, oldestMicros, entryCount = 0, 0, 0, 0
  return 0, ''
end

-- Rounds up to a quarter of the window, so that most writes leave the expiry unchanged.
local function getExpiry(timeMicros)
  local expiryMicros = timeMicros + windowMicros
  return expiryMicros + -expiryMicros % (windowMicros / 4)
end

local unitEntryNow = format('%d', nowMicros)
local leaseIndexes -- by key, then by leaseID in decimal: the entry

local function append(key, timeMicros, units, entries)
  local previousExpiry = getExpiry(newestMicros)
  if timeMicros > newestMicros then newestMicros = timeMicros end
  used = used + units

  local texts = {}
  for i = 1, entries and #entries or 0 do
    texts[i], units = formatEntry(newestMicros, entries[i].cost, entries[i].leaseID), units - entries[i].cost
    if leaseIndexes and leaseIndexes[key] then leaseIndexes[key][format('%d', entries[i].leaseID)] = texts[i] end
  end
  for _ = 1, units do texts[#texts + 1] = newestMicros == nowMicros and unitEntryNow or format('%d', newestMicros) end

  if entryCount == 0 then
    oldestMicros = newestMicros
    -- An expired list is reused: in a migrating slot, a deleted key cannot be written again.
    if storedType == 'list' then call('LTRIM', key, '0', '0') elseif storedType then call('DEL', key) end
    if emptyKeys then emptyKeys[key] = nil end
  end
  entryCount = entryCount + #texts
  if storedType == 'list' then
    saveHead(key)
    call('RPUSH', key, unpack(texts))
  else
    call('RPUSH', key, encodeRecord(newestMicros, used, oldestMicros, entryCount), unpack(texts))
  end
  local expiryMicros = getExpiry(newestMicros)
  if expiryMicros ~= previousExpiry then call('PEXPIRE', key, formatTTL(expiryMicros)) end
end

local function charge(key, units, _, entries) append(key, nowMicros, units, entries) end

local sumsByKey

local function findAdmissionTime(key, nth)
  if nth >= used then return nth > used and math.max(nowMicros, newestMicros) or newestMicros, true end
  if nth == 1 then return oldestMicros, true end
  -- Every entry holds at least one unit, so the nth entry is an upper bound.
  local low, high, isExact = 0, math.min(nth, entryCount), used == entryCount
  if not isExact and nth * entryCount / used <= FREE_ENTRIES + math.max(budgetMicros, 0) / PARSE_MICROS then
    sumsByKey = sumsByKey or {}
    sumsByKey[key] = sumsByKey[key] or {}
    local sums = sumsByKey[key]
    while (sums[#sums] or 0) < nth and (#sums < FREE_ENTRIES or budgetMicros > 0) do
      local knownCount = #sums
      extendSums(key, sums, knownCount + math.min(math.max(knownCount, 4), 256))
      if #sums == knownCount then return newestMicros, true end -- damaged
    end
    if sums[#sums] >= nth then high, isExact = #sums, true end
    while isExact and high - low > 1 do
      local middle = math.floor((low + high) / 2)
      if sums[middle] < nth then low = middle else high = middle end
    end
  end
  local timeMicros = getTime(key, high)
  return timeMicros > cutoffMicros and math.min(timeMicros, newestMicros) or newestMicros, isExact
end

-- Adjustments

-- Stores the head after entries were removed.
local function saveRemoval(key)
  if entryCount <= 0 or used < entryCount or oldestMicros <= cutoffMicros or newestMicros < oldestMicros then -- empty, or damaged
    newestMicros, used, oldestMicros, entryCount = 0, 0, 0, 0
    emptyKeys = emptyKeys or {}
    emptyKeys[key] = true
  end
  saveHead(key)
end

-- Refunds units of one entry. Returns false if there is no such entry.
local function refundEntry(key, units, timeMicros, cost, leaseID)
  if cost < units or timeMicros < oldestMicros or timeMicros > newestMicros then return false end
  local entry = formatEntry(timeMicros, cost, leaseID)
  local fromOldest, fromNewest = timeMicros - oldestMicros, newestMicros - timeMicros
  local direction = fromOldest <= fromNewest and '1' or '-1'
  budgetMicros = budgetMicros - COMPARE_MICROS * entryCount * math.min(fromOldest, fromNewest) / (newestMicros - oldestMicros + 1)
  if cost > units then
    local index = call('LPOS', key, entry, 'RANK', direction)
    if not index then return false end
    call('LSET', key, format('%d', index), formatEntry(timeMicros, cost - units, leaseID))
  elseif call('LREM', key, direction, entry) == 0 then
    return false
  else
    entryCount = entryCount - 1
    if entryCount > 0 and fromNewest == 0 then newestMicros = getTime(key, -1) end
    if entryCount > 0 and fromOldest == 0 then oldestMicros = getTime(key, 1) end
  end
  used = used - units
  saveRemoval(key)
  return true
end

-- Refunds the entry that receipt identifies. A lease has another time if the reply to a renewal was lost.
local function refundReceipt(key, units, receipt)
  local leaseID = receipt.aux1
  if leaseID == 0 or not (leaseIndexes and leaseIndexes[key]) then
    if refundEntry(key, units, receipt.timeMicros, receipt.units, leaseID) then return true end
    if leaseID == 0 or entryCount == 0 then return false end
    leaseIndexes = leaseIndexes or {}
    local index, entries, sub = {}, call('LRANGE', key, '1', '-1'), string.sub
    for i = 1, #entries do index[sub(entries[i], -15)] = entries[i] end
    leaseIndexes[key] = index
    budgetMicros = budgetMicros + #entries * PARSE_MICROS / 2 -- stopping early would only repeat this work
  end
  local timeText = string.match(leaseIndexes[key][format('%d', leaseID)] or '', '^%d+')
  return timeText and refundEntry(key, units, tonumber(timeText), receipt.units, leaseID)
end

local function refundNewest(key, units)
  local removedCount = math.min(units, entryCount)
  if units < used and used ~= entryCount then
    local entries, remaining = call('LRANGE', key, format('%d', -removedCount), '-1'), units
    removedCount = 0
    for i = #entries, 1, -1 do
      local timeText, costText, leaseText = string.match(entries[i], '^(%d*):(%d+):?(%d*)')
      local cost = tonumber(costText or 1)
      if cost > remaining then
        if remaining > 0 then
          local reduced = formatEntry(tonumber(timeText) or 0, cost - remaining, tonumber(leaseText) or 0)
          call('LSET', key, format('%d', -removedCount - 1), reduced)
        end
        break
      end
      removedCount, remaining = removedCount + 1, remaining - cost
    end
  end
  used, entryCount = used - units, entryCount - removedCount
  if entryCount > 0 and removedCount > 0 then
    call('LTRIM', key, '0', format('%d', entryCount))
    newestMicros = getTime(key, -1)
  end
  saveRemoval(key)
end

-- A receipt holds the entry's time, its cost in units, and its leaseID in aux1.
local function adjust(key, units, _, receipt, leaseID)
  if units > 0 then
    local timeMicros = receipt.timeMicros == 0 and nowMicros or math.min(receipt.timeMicros, nowMicros)
    if timeMicros > cutoffMicros then append(key, timeMicros, units, { { cost = units, leaseID = leaseID } }) end
  elseif receipt.timeMicros ~= 0 then
    refundReceipt(key, -units, receipt)
  elseif entryCount > 0 then
    refundNewest(key, -units)
  end
end

local function renew(key, units, receipt, leaseID)
  if receipt.timeMicros ~= 0 then refundReceipt(key, units, receipt) end
  append(key, nowMicros, units, { { cost = units, leaseID = leaseID } })
end
