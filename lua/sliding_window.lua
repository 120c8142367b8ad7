-- Sliding window counter.
--
-- Stored: a record of startMicros, current and previous: a window's start, its count, and the count of
-- the window before it. It expires two windows after startMicros.

local currentStart = nowMicros - nowMicros % windowMicros

local startMicros, current, previous
local storedRecord -- nil unless Redis holds exactly this state

local function load(key, value)
  startMicros, current, previous = decodeRecord(key, value)
  storedRecord = value
  if not startMicros or startMicros < currentStart - windowMicros or startMicros % windowMicros ~= 0 or previous > 2 ^ 44 then
    startMicros, current, previous, storedRecord = currentStart, 0, 0, nil
    return 0, ''
  elseif startMicros < currentStart then
    previous = current
    startMicros, current, storedRecord = currentStart, 0, nil
  end
  if previous == 0 or nowMicros <= startMicros then return current + previous, value end
  return current + previous - mulDiv(nowMicros - startMicros, previous, windowMicros), value
end

local function charge(key, units)
  if updateUnits(key, storedRecord, current + units) then return end
  call('SET', key, encodeRecord(startMicros, current + units, previous, 0), 'PX', formatTTL(startMicros + 2 * windowMicros))
end

-- Adjustments

local function adjust(key, units, _, receipt)
  if receipt.timeMicros == 0 or receipt.timeMicros == startMicros then
    units = math.max(units, -current)
    if units ~= 0 then charge(key, units) end
  elseif receipt.timeMicros == startMicros - windowMicros and units > 0 then
    previous, storedRecord = previous + units, nil
    charge(key, 0)
  end
end
