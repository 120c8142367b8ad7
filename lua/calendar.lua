-- Calendar quota.
--
-- Stored: a record of startMicros, used and endMicros. It expires at endMicros.

-- Redis has no time zones, so the caller passes the period. If Redis's clock is outside of it, the
-- script does nothing, and the caller tries again with the time in the reply.
local periodStart, periodEnd = parameter1, parameter2
local isStale = nowMicros < periodStart or nowMicros >= periodEnd

local MAX_PERIOD_MICROS = 33 * 86400e6

local startMicros, used, endMicros
local storedRecord -- nil unless Redis holds this state

local function load(key, value)
  startMicros, used, endMicros = decodeRecord(key, value)
  storedRecord = value
  if not startMicros or startMicros < periodStart or endMicros <= startMicros or endMicros <= nowMicros
    or endMicros - startMicros >= MAX_PERIOD_MICROS then
    startMicros, used, endMicros, storedRecord = periodStart, 0, periodEnd, nil
  end
  return used, storedRecord or ''
end

local function charge(key, units)
  if updateUnits(key, storedRecord, used + units) then return end
  call('SET', key, encodeRecord(startMicros, used + units, endMicros, 0), 'PX', formatTTL(endMicros))
end

-- Adjustments

local function adjust(key, units, _, receipt)
  units = math.max(units, -used)
  if units ~= 0 and (receipt.timeMicros == 0 or receipt.timeMicros == startMicros) then charge(key, units) end
end
