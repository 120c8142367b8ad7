-- An admission script consists of struct_fallback.lua, this file, record.lua, the files of the algorithms
-- that the call uses, and a driver: admit_one.lua, or batch.lua with admit_independent.lua or admit_groups.lua.
-- schemes.lua follows the algorithms, unless the call has one scheme and needs no groups.
-- Times are microseconds since the Unix epoch, on Redis's clock.
--
-- KEYS   the counters, each once, at most 255
-- ARGV   the plan. Before it come all keys if they span Cluster slots; KEYS is then only the first.
-- Plan   binary: the header, read below; the schemes; then what the admit file describes.
--        It is empty if the callers timed out before it was sent.
-- Reply  one string: REPLY_HEADER, one byte with the size of each record, the records, and the details.
--        The first doneCount adjustments and ops have run. The caller may send the others again.
--
-- An algorithm's file reads windowMicros and its ScriptParameters, parameter1 and parameter2. It
-- defines these local functions, which mirror those in Go:
--
--   load(key, value, limit)
--       Selects the counter that the other functions act on, given its stored value. Returns the units
--       in use and a record of its state, '' if it is unused; or nothing if budgetMicros did not suffice.
--   charge(key, units, limit, entries)
--       Adds admitted units. entries lists the ops among them with a cost above 1 or a leaseID, or is nil.
--   applyLimit(key, limit), optional
--       Stores a changed limit when nothing is charged.
--   findAdmissionTime(key, nth), optional
--       Returns when the nth oldest unit was admitted, and false if that is only an upper bound.
--
-- It may set the local isStale if its parameters do not match Redis's clock; the script then does nothing.
-- Redis executes every definition in every call, so only admit_groups.lua receives the file's last
-- section, headed "Adjustments":
--
--   adjust(key, units, limit, receipt, leaseID)
--       Adds or refunds units. receipt is a table of timeMicros, units, aux1 and aux2.
--   renew(key, units, receipt, leaseID), optional
--       Moves a lease to nowMicros, or adds it if it is missing.
--
-- Unrecognized contents count as an unused counter, and are overwritten.
-- miniredis's Lua miscompiles "a, b = b, c" between locals, and allocates an array for a large index.

local REPLY_HEADER = '>I7I2I2' -- nowMicros, doneCount, the number of records
local REFUSAL = '>I1I7I7I1' -- the op's index, its units above maxUsed, the two results of findAdmissionTime

local call, pack, unpackBinary = redis.call, struct.pack, struct.unpack

local clock = call('TIME')
local nowMicros = clock[1] * 1e6 + clock[2]

local plan = ARGV[#ARGV]
if plan == '' then return pack(REPLY_HEADER, nowMicros, 0, 0) end

-- budgetMicros estimates how much longer this call may work on long sliding logs. A scheme is an
-- algorithm with its window and parameters; the header includes the first. The limit belongs to each op.
local deadlineMicros, budgetMicros, schemeCount, algorithmIndex, windowMicros, parameter1, parameter2, offset =
  unpackBinary('>I7I4I1I1I7I7I7', plan)
-- The callers of a late call have received their failure mode, so it must not charge their ops.
local isLate = deadlineMicros > 0 and nowMicros > deadlineMicros

-- The defaults of what an algorithm's file, or schemes.lua, may define.
local load, charge, applyLimit, findAdmissionTime, isStale, adjust, renew, schemes
-- Keys to delete when the script ends. In a migrating slot, a deleted key cannot be written again.
local emptyKeys

-- Returns the argument of PX for a key that expires at expiryMicros, at most a century.
-- Keys that are created in one call mostly share it.
local lastExpiryMicros, lastTTL
local function formatTTL(expiryMicros)
  if expiryMicros ~= lastExpiryMicros then
    lastExpiryMicros = expiryMicros
    lastTTL = string.format('%d', math.min(math.ceil((expiryMicros - nowMicros) / 1000), 3155760000000))
  end
  return lastTTL
end

