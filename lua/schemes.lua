-- Instantiates the call's schemes. Above, the store has wrapped each algorithm's file in a function
-- of the list algorithms, which returns the file's definitions as a table.

local schemes = {}
for i = 1, schemeCount do
  if i > 1 then algorithmIndex, windowMicros, parameter1, parameter2, offset = unpackBinary('>I1I7I7I7', plan, offset) end
  schemes[i] = algorithms[algorithmIndex](windowMicros, parameter1, parameter2)
  isStale = isStale or schemes[i].isStale
end

