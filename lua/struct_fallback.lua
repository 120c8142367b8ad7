-- miniredis lacks the struct library. This substitute handles the formats that the scripts use:
-- big-endian unsigned integers. Redis never runs it.
local struct = rawget(_G, 'struct')
if not struct then
  struct = {}

  function struct.pack(layout, ...)
    local numbers, fields = { ... }, {}
    for size in string.gmatch(layout, 'I(%d)') do
      local number, bytes = numbers[#fields + 1], ''
      for _ = 1, tonumber(size) do
        bytes = string.char(number % 256) .. bytes
        number = math.floor(number / 256)
      end
      fields[#fields + 1] = bytes
    end
    return table.concat(fields)
  end

  function struct.unpack(layout, bytes, offset)
    local results = {}
    offset = offset or 1
    for size in string.gmatch(layout, 'I(%d)') do
      local number = 0
      for _ = 1, tonumber(size) do
        number = number * 256 + string.byte(bytes, offset)
        offset = offset + 1
      end
      results[#results + 1] = number
    end
    results[#results + 1] = offset
    return unpack(results)
  end
end

