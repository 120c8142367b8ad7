-- Admits the only op of a call, as admit_independent.lua would, without allocating its tables.
-- prelude.lua defines the locals and the reply; load and charge come from the algorithm's file.

if isLate or isStale then return pack(REPLY_HEADER, nowMicros, 0, 0) end

local _keyCount, _opsPerKey, _schemeIndex, limit, cost, maxUsed, leaseID = unpackBinary('>I1I1I1I6I6I6I6', plan, offset)
local key = KEYS[1]
local used, record = load(key, call('MGET', key)[1], limit)
if not used then return pack(REPLY_HEADER, nowMicros, 0, 0) end

local refusal = ''
if used + cost <= maxUsed then
  charge(key, cost, limit, (cost > 1 or leaseID ~= 0) and { { cost = cost, leaseID = leaseID } } or nil)
else
  local excess, admittedMicros, isExact = used + cost - maxUsed, 0, true
  if findAdmissionTime then admittedMicros, isExact = findAdmissionTime(key, excess) end
  if applyLimit then applyLimit(key, limit) end
  refusal = pack(REFUSAL, 1, excess, admittedMicros, isExact and 1 or 0)
end
return pack(REPLY_HEADER .. 'I1', nowMicros, 1, 1, #record) .. record .. refusal
