-- Fixed window.
--
-- Stored: the integer used * 127 + tag, where tag is the window's number modulo 127. It expires with
-- its window. Redis stores a small integer without an allocation, and INCRBY is its cheapest write.

local currentStart = nowMicros - nowMicros % windowMicros
local currentTag = currentStart / windowMicros % 127

local startMicros, used
local isStored -- whether Redis holds this state

local function load(key, value, limit)
  startMicros, used, isStored = currentStart, 0, false
  local number = value and tonumber(value)
  if not (number and number >= 0 and number < 2 ^ 52 and number % 1 == 0) then return 0, '' end

  local windowsAhead = (number - currentTag) % 127
  if windowsAhead ~= 0 or number >= limit * 127 then
    -- Another tag is a window that just ended, or a later one if the clock stepped back. So may the
    -- current tag be, which matters to a client that is refused. The expiry distinguishes them.
    local ttlMicros = call('PTTL', key) * 1000
    if windowsAhead ~= 0 and (ttlMicros < 0 or windowsAhead >= 64 and ttlMicros <= windowMicros + 10000) then return 0, '' end
    local wrapCount = math.max(0, math.floor((ttlMicros / windowMicros - windowsAhead) / 127 + 0.5))
    startMicros = currentStart + (windowsAhead + 127 * wrapCount) * windowMicros
  end
  used, isStored = (number - number % 127) / 127, true
  return used, encodeRecord(startMicros, used, 0, 0)
end

local function charge(key, units)
  -- INCRBY fails on text that only Lua reads as a number, such as "1e3".
  if isStored and type(redis.pcall('INCRBY', key, units == 1 and '127' or string.format('%d', units * 127))) == 'number' then return end
  call('SET', key, string.format('%d', (used + units) * 127 + startMicros / windowMicros % 127), 'PX', formatTTL(startMicros + windowMicros))
end

-- Adjustments

local function adjust(key, units, _, receipt)
  units = math.max(units, -used)
  if units ~= 0 and (receipt.timeMicros == 0 or receipt.timeMicros == startMicros) then charge(key, units) end
end
