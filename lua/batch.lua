-- Reads the keys of a call with several ops, and defines its reply.

if isStale then return pack(REPLY_HEADER, nowMicros, 0, 0) end

local keys, values = KEYS, nil
if #ARGV == 1 then
  values = call('MGET', unpack(keys))
else
  -- The read fails for a key that has left this node, or is missing in a migrating slot.
  keys = { unpack(ARGV, 1, #ARGV - 1) }
  values = { unpack(keys) } -- a table that starts at its full size is never rehashed
  local pcall = redis.pcall
  for i = 1, #keys do
    local result = pcall('MGET', keys[i])
    if result.err then return { err = 'NONLOCAL ' .. result.err } end
    values[i] = result[1]
  end
end

local details = {}

-- Reports that the op at opIndex exceeds its maxUsed by excess units. Its counter must be loaded.
local function addRefusal(opIndex, key, excess, findAdmissionTime)
  local admittedMicros, isExact = 0, true
  if findAdmissionTime then admittedMicros, isExact = findAdmissionTime(key, excess) end
  details[#details + 1] = pack(REFUSAL, opIndex, excess, admittedMicros, isExact and 1 or 0)
end

local function encodeReply(doneCount, records, recordCount)
  local sizes = { unpack(records, 1, recordCount) }
  for i = 1, recordCount do sizes[i] = #records[i] end
  return pack(REPLY_HEADER, nowMicros, doneCount, recordCount) .. string.char(unpack(sizes))
    .. table.concat(records, '', 1, recordCount) .. table.concat(details)
end

