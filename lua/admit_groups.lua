-- Applies adjustments, then admits groups of ops, each all or nothing. The ops may share keys,
-- and each key is charged once.
--
-- Plan     four numbers, read below; the adjustments; the terms; one byte for each key, its scheme or 0
--          if no op uses it; three bytes for each op: its key, its terms, and 1 if it ends a group
-- Records  the counter after each adjustment; then each key's counter before the ops
-- Details  the units that each adjustment added; then the refusals

local ADD, REFUND, RENEW, DELETE = 0, 1, 2, 3

local markerTTLMillis, adjustmentCount, termCount, opCount
markerTTLMillis, adjustmentCount, termCount, opCount, offset = unpackBinary('>I4I1I1I1', plan, offset)

-- With markerTTLMillis, the last key marks that these adjustments have been applied.
local isDuplicate = markerTTLMillis > 0 and not call('SET', keys[#keys], '1', 'PX', string.format('%d', markerTTLMillis), 'NX')

local records = {}

local function finish(doneCount)
  if emptyKeys then
    for key in pairs(emptyKeys) do call('DEL', key) end
  end
  return encodeReply(doneCount, records, #records)
end

-- Reads a key again after a write, and loads its counter.
local function reload(scheme, keyIndex, limit)
  values[keyIndex] = call('MGET', keys[keyIndex])[1]
  return scheme.load(keys[keyIndex], values[keyIndex], limit)
end

local receipt = {} -- reused, since a table that grows is rehashed
for i = 1, adjustmentCount do
  local keyIndex, schemeIndex, action, limit, units, maxUsed, leaseID
  keyIndex, schemeIndex, action, limit, units, maxUsed, leaseID, offset = unpackBinary('>I1I1I1I6I6I6I6', plan, offset)
  receipt.timeMicros, receipt.units, receipt.aux1, receipt.aux2, offset = unpackBinary('>I7I7I7I7', plan, offset)
  local key, scheme, record, addedUnits = keys[keyIndex], schemes[schemeIndex], '', 0

  if action == DELETE then
    call('DEL', key)
    values[keyIndex] = false
  else
    local used = scheme.load(key, values[keyIndex], limit)
    if not used then return finish(i - 1) end
    if action == RENEW and not isLate then -- the lease's release may have overtaken a late renewal
      addedUnits = units
      scheme.renew(key, units, receipt, leaseID)
    elseif action == ADD and not isDuplicate then
      addedUnits = math.max(0, math.min(units, maxUsed - used))
      if addedUnits > 0 then scheme.adjust(key, addedUnits, limit, receipt, leaseID) end
    elseif action == REFUND and not isDuplicate then
      scheme.adjust(key, -units, limit, receipt)
    end
    used, record = reload(scheme, keyIndex, limit)
  end
  records[i], details[i] = record or '', pack('>I6', addedUnits)
  if budgetMicros < 0 then return finish(i) end
end
if isLate or opCount == 0 then return finish(adjustmentCount) end

local terms, minLimit, hasEntries = {}, 2 ^ 44, false
for i = 1, termCount do
  local isDryRun, countsViolation, limit, cost, maxUsed, leaseID
  isDryRun, countsViolation, limit, cost, maxUsed, leaseID, offset = unpackBinary('>I1I1I6I6I6I6', plan, offset)
  terms[i] = {
    isDryRun = isDryRun == 1, countsViolation = countsViolation == 1,
    limit = limit, cost = cost, maxUsed = maxUsed, leaseID = leaseID,
  }
  if limit < minLimit then minLimit = limit end
  hasEntries = hasEntries or cost > 1 or leaseID ~= 0
end

local bytes, keyCount = { string.byte(plan, offset, -1) }, #keys
local storedUsed, used, limits, entries = {}, {}, {}, {} -- indexed by key
for keyIndex = 1, keyCount do
  local scheme, units, record = schemes[bytes[keyIndex]], 0, ''
  if scheme then units, record = scheme.load(keys[keyIndex], values[keyIndex], minLimit) end
  if not units or budgetMicros < 0 then return finish(adjustmentCount) end
  storedUsed[keyIndex], used[keyIndex], limits[keyIndex] = units, units, false
  records[adjustmentCount + keyIndex] = record
end

-- An op that is allowed adds its cost to used at once, and subtracts it again if its group is not charged.
local groupStart, isGroupAllowed, refusedAt = keyCount + 1, true, {}
for at = keyCount + 1, #bytes, 3 do
  local keyIndex, term = bytes[at], terms[bytes[at + 1]]
  -- A ban is checked by an op of cost 0 that follows the op whose refusals it counts.
  if term.countsViolation and refusedAt[at - 3] then
    local scheme = schemes[bytes[keyIndex]]
    scheme.load(keys[keyIndex], values[keyIndex], term.limit)
    scheme.adjust(keys[keyIndex], 1, term.limit, { timeMicros = 0 })
    used[keyIndex] = reload(scheme, keyIndex, term.limit)
    storedUsed[keyIndex] = used[keyIndex]
  end
  if not term.isDryRun and (term.limit > 0 or not limits[keyIndex]) then limits[keyIndex] = term.limit end

  local usedAfter = used[keyIndex] + term.cost
  if usedAfter <= term.maxUsed then
    used[keyIndex] = usedAfter
  else
    local scheme = schemes[bytes[keyIndex]]
    if scheme.findAdmissionTime then scheme.load(keys[keyIndex], values[keyIndex], term.limit) end
    addRefusal((at - keyCount + 2) / 3, keys[keyIndex], usedAfter - term.maxUsed, scheme.findAdmissionTime)
    isGroupAllowed, refusedAt[at] = false, true
  end

  if bytes[at + 2] == 1 then
    if not isGroupAllowed or term.isDryRun then
      for member = groupStart, at, 3 do
        if not refusedAt[member] then used[bytes[member]] = used[bytes[member]] - terms[bytes[member + 1]].cost end
      end
    elseif hasEntries then
      for member = groupStart, at, 3 do
        local memberKey, memberTerm = bytes[member], terms[bytes[member + 1]]
        if memberTerm.cost > 1 or memberTerm.leaseID ~= 0 then
          entries[memberKey] = entries[memberKey] or {}
          table.insert(entries[memberKey], memberTerm)
        end
      end
    end
    groupStart, isGroupAllowed = at + 3, true
  end
end

for keyIndex = 1, keyCount do
  local key, scheme, limit = keys[keyIndex], schemes[bytes[keyIndex]], limits[keyIndex]
  local units = used[keyIndex] - storedUsed[keyIndex]
  if units > 0 then
    scheme.load(key, values[keyIndex], minLimit)
    scheme.charge(key, units, limit, entries[keyIndex])
  elseif limit and scheme.applyLimit then
    scheme.load(key, values[keyIndex], minLimit)
    scheme.applyLimit(key, limit)
  end
end
return finish(adjustmentCount + opCount)
