-- Token bucket and leaky bucket, which differ only in the maxUsed of their ops.
--
-- Stored: a record of startMicros, consumed, rate and refunded, the sum of all refunds.
-- consumed - (nowMicros - startMicros) * rate / windowMicros units are in use. No fraction is stored,
-- so none is lost. The key expires after enough whole windows to refill consumed.

local startMicros, consumed, rate, refunded
local storedRecord -- nil unless Redis holds exactly this state

-- Moves start into the last window. Returns it, the rest of units, and the whole units still in use.
local function drain(start, units)
  local elapsedMicros = nowMicros - start
  if elapsedMicros <= 0 then return start, units, units end
  if elapsedMicros >= windowMicros then
    local windowCount = math.floor(elapsedMicros / windowMicros)
    start, units = start + windowCount * windowMicros, units - windowCount * rate
  end
  return start, units, units - mulDiv(nowMicros - start, rate, windowMicros)
end

local function getExpiry()
  return startMicros + (consumed > rate and math.ceil(consumed / rate) or 1) * windowMicros
end

local function save(key)
  call('SET', key, encodeRecord(startMicros, consumed, rate, refunded), 'PX', formatTTL(getExpiry()))
end

local function load(key, value)
  local storedStart, used
  storedStart, consumed, rate, refunded = decodeRecord(key, value)
  startMicros = storedStart
  if storedStart and rate > 0 and rate < 2 ^ 44 and (nowMicros - storedStart < windowMicros or nowMicros < getExpiry()) then
    startMicros, consumed, used = drain(storedStart, consumed)
    -- Only a key that has an expiry may refuse a client for long.
    if used > 16 * rate and call('PTTL', key) < 0 then
      refunded, value = 0, ''
    elseif used > 0 then
      storedRecord = startMicros == storedStart and value or nil
      return used, value
    end
  else
    refunded, value = 0, ''
  end
  startMicros, consumed, rate, storedRecord = nowMicros, 0, 0, nil
  return 0, value
end

local function charge(key, units, limit)
  consumed = consumed + units
  if rate == limit and consumed <= limit and updateUnits(key, storedRecord, consumed) then return end
  local newRate = limit > 0 and limit or 1
  if rate ~= newRate and startMicros < nowMicros then -- the elapsed time refills at the previous rate
    local refilled, fraction = mulDiv(nowMicros - startMicros, rate, windowMicros)
    startMicros, consumed = nowMicros - math.floor(fraction / newRate), consumed - refilled
  end
  rate = newRate
  save(key)
end

local function applyLimit(key, limit)
  if rate > 0 and limit > 0 and rate ~= limit then charge(key, 0, limit) end
end

-- Adjustments

-- Refunds at most what would remain now of the bucket just after the charge, minus later refunds,
-- or of the charge alone. The rest has already been refilled, and would be new allowance.
local function refund(key, units, receipt)
  local chargeStart, chargeConsumed, chargeRate, chargeRefunded = receipt.timeMicros, receipt.units, receipt.aux1, receipt.aux2
  if chargeStart == 0 then
    chargeStart, chargeConsumed, chargeRate, chargeRefunded = startMicros, consumed, rate, refunded
    units = math.min(units, consumed)
  end
  if consumed == 0 or rate ~= chargeRate or refunded < chargeRefunded then return end
  local drainedStart, drainedUnits, refundable = drain(chargeStart, math.max(chargeConsumed - (refunded - chargeRefunded), units))
  if refundable <= 0 then return end
  if refundable > units then
    consumed, refunded = consumed - units, refunded + units
  else
    startMicros = startMicros + math.max(nowMicros - drainedStart, 0)
    consumed, refunded = consumed - drainedUnits, refunded + refundable
    if startMicros > nowMicros and drainedStart < nowMicros then
      startMicros, consumed = startMicros - windowMicros, consumed + rate
    end
  end
  local used
  startMicros, consumed, used = drain(startMicros, consumed)
  if used <= 0 then startMicros, consumed = nowMicros, 0 end
  refunded = refunded % 2 ^ 52
  save(key)
end

local function adjust(key, units, limit, receipt)
  if units > 0 then charge(key, units, limit) else refund(key, -units, receipt) end
end
