-- Admits ops that each have their own group: the common case, in one pass over the keys.
-- The ops of one key are adjacent, and have equal terms. If there are several, each costs 1.
--
-- Plan     runs of keys with equal terms and equally many ops, read below
-- Records  each key's counter before its ops
-- Details  the refusals

-- Each key's record replaces its value.
local records, doneCount, doneKeyCount = values, 0, 0
if isLate then return encodeReply(0, records, 0) end

while offset <= #plan do
  local keyCount, opsPerKey, schemeIndex, limit, cost, maxUsed, leaseID
  keyCount, opsPerKey, schemeIndex, limit, cost, maxUsed, leaseID, offset = unpackBinary('>I1I1I1I6I6I6I6', plan, offset)
  local load, charge, applyLimit, findAdmissionTime = load, charge, applyLimit, findAdmissionTime
  if schemes then
    local scheme = schemes[schemeIndex]
    load, charge, applyLimit, findAdmissionTime = scheme.load, scheme.charge, scheme.applyLimit, scheme.findAdmissionTime
  end
  local entries = (cost > 1 or leaseID ~= 0) and { { cost = cost, leaseID = leaseID } } or nil
  local totalCost = opsPerKey * cost

  for i = doneKeyCount + 1, doneKeyCount + keyCount do
    local key = keys[i]
    local used, record = load(key, values[i], limit)
    if not used then return encodeReply(doneCount, records, i - 1) end
    records[i] = record
    if used + totalCost <= maxUsed then
      charge(key, totalCost, limit, entries)
    else
      local admittedCount = math.max(math.floor((maxUsed - used) / cost), 0)
      for op = admittedCount + 1, opsPerKey do
        addRefusal(doneCount + op, key, used + (admittedCount + 1) * cost - maxUsed, findAdmissionTime)
      end
      if admittedCount > 0 then
        charge(key, admittedCount * cost, limit, entries)
      elseif applyLimit then
        applyLimit(key, limit)
      end
    end
    doneCount = doneCount + opsPerKey
    if budgetMicros < 0 then return encodeReply(doneCount, records, i) end
  end
  doneKeyCount = doneKeyCount + keyCount
end
return encodeReply(doneCount, records, doneKeyCount)
