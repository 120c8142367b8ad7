-- Changes the hash that holds all bans and overrides. It is one key, so that eviction cannot
-- remove a part of it.
--
-- KEYS[1]  the hash
-- ARGV     zero or more operations of four arguments each: action, field, value, number.
--          The actions at the end of this file say what they mean.
-- Reply    Redis's time in Unix milliseconds, or CONFLICT if a "require" failed.
--
-- Fields of the hash
--   "key\tpolicy\tkind"  a rule: "endMillis\tlimit\ttier\tnote". endMillis is 0 if it is permanent.
--   "#"                  the sequence number of the last change
--   "#0" to "#4095"      the change log, a ring: "sequence:timeMillis:field". Instances poll it
--                        instead of reading the whole hash.
--   "#policies"          the policy index: every policy that a rule names, as "\tapi\tlogin\t"
--   "#indexed"           the sequence number at which the index was complete. It falls behind "#"
--                        when an instance that does not maintain the index makes a change.

local LOG_LENGTH, MAX_INDEX_BYTES, CONFLICT = 4096, 16384, -1

local hash, clock = KEYS[1], redis.call('TIME')
local nowMillis = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function getField(field, default)
  return redis.call('HGET', hash, field) or default
end

local function appendToLog(field, step)
  local sequence = redis.call('HINCRBY', hash, '#', string.format('%d', step))
  local entry = string.format('%d:%d:', sequence, nowMillis) .. field
  redis.call('HSET', hash, string.format('#%d', sequence % LOG_LENGTH), entry)
  return sequence
end

-- Logs a change to a rule's field, and keeps the policy index complete if it was.
local function recordChange(field)
  local sequence = appendToLog(field, 1)
  if tonumber(getField('#indexed', '0')) ~= sequence - 1 then return end
  local index, policy = getField('#policies', '\t'), string.match(field, '\t(.*)\t')
  if policy ~= '' and not string.find(index, '\t' .. policy .. '\t', 1, true) then
    if #index + #policy >= MAX_INDEX_BYTES then return end
    redis.call('HSET', hash, '#policies', index .. policy .. '\t')
  end
  redis.call('HSET', hash, '#indexed', string.format('%d', sequence))
end

-- body is "limit\ttier\tnote".
local function putRule(field, endMillis, body)
  recordChange(field)
  redis.call('HSET', hash, field, string.format('%d\t', endMillis) .. body)
end

for i = 1, #ARGV, 4 do
  local action, field, value, number = ARGV[i], ARGV[i + 1], ARGV[i + 2], tonumber(ARGV[i + 3])
  if action == 'put' then
    -- number is the rule's TTL in milliseconds, or 0 if it is permanent.
    putRule(field, number > 0 and nowMillis + number or 0, value)
  elseif action == 'put-until' then
    -- number is the rule's end in Unix milliseconds.
    if number > nowMillis then putRule(field, number, value) end
  elseif action == 'remove' then
    -- HDEL comes first because a full Redis accepts it. The removal of a missing rule is logged
    -- too, so that an instance that restores a lost hash omits the rule.
    redis.call('HDEL', hash, field)
    recordChange(field)
  elseif action == 'expire' then
    -- Deletes a rule only if it has ended. It is not logged, since every instance knows the end.
    local endMillis = tonumber(string.match(getField(field, ''), '^%d+') or 0)
    if endMillis > 0 and endMillis <= nowMillis then redis.call('HDEL', hash, field) end
  elseif action == 'require' then
    -- Skips the remaining operations unless the field has this value; '' means missing.
    if getField(field, '') ~= value then return CONFLICT end
  elseif action == 'write' then
    -- Sets a field verbatim without logging it; '' deletes it.
    if value == '' then redis.call('HDEL', hash, field) else redis.call('HSET', hash, field, value) end
  elseif action == 'invalidate' then
    -- Advances the sequence past number by whole turns of the ring, so that every instance reloads.
    appendToLog('', (math.floor(number / LOG_LENGTH) + 1) * LOG_LENGTH + 1)
  end
end
return nowMillis
