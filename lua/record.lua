-- A record is a time and up to three numbers, big-endian. docs/format.md lists the three layouts.
-- Redis stores the 12-byte layout in less memory.

-- Returns the record's four numbers, or nothing if value is not a record. A time in the future
-- means that the clock stepped back, unless the key has no expiry.
local function decodeRecord(key, value)
  local size, timeMicros, units, aux1, aux2 = value and #value
  if size == 12 then
    timeMicros, units, aux1 = unpackBinary('>I7I2I3', value)
  elseif size == 21 then
    timeMicros, units, aux1 = unpackBinary('>I7I7I7', value)
  elseif size == 28 then
    timeMicros, units, aux1, aux2 = unpackBinary('>I7I7I7I7', value)
  else
    return
  end
  if timeMicros > nowMicros and (timeMicros > 2 ^ 53 or call('PTTL', key) < 0) or units > 2 ^ 44 then return end
  return timeMicros, units, aux1, aux2 or 0
end

local function encodeRecord(timeMicros, units, aux1, aux2)
  if aux2 > 0 then return pack('>I7I7I7I7', timeMicros, units, aux1, aux2) end
  if units >= 2 ^ 16 or aux1 >= 2 ^ 24 then return pack('>I7I7I7', timeMicros, units, aux1) end
  return pack('>I7I2I3', timeMicros, units, aux1)
end

-- Overwrites the units of the stored record, which is the cheapest write and keeps the expiry.
-- Returns false if there is no record, or if units does not fit.
local function updateUnits(key, record, units)
  if not record then return false end
  if #record > 12 then return call('SETRANGE', key, '7', pack('>I7', units)) end
  return units < 2 ^ 16 and call('SETRANGE', key, '7', pack('>I2', units))
end

-- Returns the quotient and remainder of a * b / divisor, exact for a, divisor < 2^45 and b < 2^48.
local function mulDiv(a, b, divisor)
  local product = a * b
  if product < 2 ^ 52 then
    local remainder = product % divisor
    return (product - remainder) / divisor, remainder
  end
  local quotient, remainder = 0, 0
  for shift = 42, 0, -6 do
    local part = remainder * 64 + a * (math.floor(b / 2 ^ shift) % 64)
    remainder = part % divisor
    quotient = quotient * 64 + (part - remainder) / divisor
  end
  return quotient, remainder
end

