-- Runs before a script, and gives it a clock that a test controls. The time comes as one more
-- argument, in microseconds. A key's virtual deadline is kept in its real expiry, multiplied by
-- 1,000, which is millennia away and can be read back exactly.
local redis = (function(real)
  local micros = tonumber(table.remove(ARGV))
  local millis = math.floor(micros / 1000)

  local function getDeadline(key)
    local left = real.call('PTTL', key)
    if left < 0 then return nil, left end
    local clock = real.call('TIME')
    return math.floor((left + clock[1] * 1000 + clock[2] / 1000) / 1000 + 0.5)
  end

  local function parseInteger(text)
    assert(string.match(text, '^%-?%d+$'), 'ERR value is not an integer or out of range')
    return tonumber(text)
  end

  local function expire(key, at)
    if at <= millis then return real.call('DEL', key) end
    return real.call('PEXPIREAT', key, string.format('%.0f', at * 1000))
  end

  local function wrapCall(call)
    return function(command, key, ...)
      local value, option, amount = ...
      if command == 'TIME' then
        return { string.format('%d', math.floor(micros / 1e6)), string.format('%d', micros % 1e6) }
      elseif command == 'PTTL' then
        local at, none = getDeadline(key)
        return none or at - millis
      elseif command == 'PEXPIRE' or command == 'PEXPIREAT' then
        return expire(key, parseInteger(value) + (command == 'PEXPIRE' and millis or 0))
      elseif command == 'SET' and (option == 'PX' or option == 'PXAT') then
        assert(parseInteger(amount) > 0, 'ERR invalid expire time')
        local reply = call('SET', key, value, select(4, ...))
        if reply then expire(key, parseInteger(amount) + (option == 'PX' and millis or 0)) end
        return reply
      end
      assert(not string.find(command, 'EX[PA]') and not string.find(command, '[ST]ETEX') and command ~= 'TTL'
        and not (command == 'SET' and option and option ~= 'KEEPTTL'), 'the virtual clock does not know this ' .. command)
      return call(command, key, ...)
    end
  end

  local function evict(key)
    if (getDeadline(key) or millis) < millis then real.call('DEL', key) end
  end
  for _, key in ipairs(KEYS) do evict(key) end
  -- A call across Cluster slots passes its keys as arguments. They may have moved to another node.
  if KEYS[1] and ARGV[1] == KEYS[1] then
    for i = 1, #ARGV - 1 do pcall(evict, ARGV[i]) end
  end
  return setmetatable({ call = wrapCall(real.call), pcall = wrapCall(real.pcall) }, { __index = real })
end)(redis)
