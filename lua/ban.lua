-- Automatic ban. As many violations as the limit within the window start a ban. One unit is in use
-- during a ban, so an op with a cost and a maxUsed of 0 checks for one. Violations are adjustments.
--
-- Stored: a record of firstViolationMicros, violations, banEndMicros and banCount. It expires when the
-- violations have, and maxBanMicros has passed since the last ban.

local firstBanMicros, maxBanMicros = parameter1, parameter2

local firstViolationMicros, violations, banEndMicros, banCount

local function load(key, value)
  firstViolationMicros, violations, banEndMicros, banCount = decodeRecord(key, value)
  if not firstViolationMicros then
    firstViolationMicros, violations, banEndMicros, banCount = 0, 0, 0, 0
    return 0, ''
  end
  if nowMicros >= firstViolationMicros + windowMicros then firstViolationMicros, violations = 0, 0 end
  if nowMicros >= banEndMicros + maxBanMicros or banEndMicros > nowMicros + maxBanMicros and call('PTTL', key) < 0 then
    banEndMicros, banCount = 0, 0
  end
  return nowMicros < banEndMicros and 1 or 0, encodeRecord(firstViolationMicros, violations, banEndMicros, banCount)
end

-- Adjustments

local function adjust(key, units, limit, receipt)
  local isExpired = receipt.timeMicros ~= 0 and nowMicros >= receipt.timeMicros + windowMicros
  if units <= 0 or nowMicros < banEndMicros or isExpired then return end
  if violations == 0 then firstViolationMicros = nowMicros end
  violations = violations + units
  if violations >= limit then
    banEndMicros = nowMicros + math.min(firstBanMicros * 2 ^ math.min(banCount, 45), maxBanMicros)
    violations, banCount = 0, banCount + 1
  end
  local expiryMicros = math.max(firstViolationMicros + windowMicros, banEndMicros + maxBanMicros)
  call('SET', key, encodeRecord(firstViolationMicros, violations, banEndMicros, banCount), 'PX', formatTTL(expiryMicros))
end
