-- Cycles through the lines of standard input, and sends each as the header that the first argument names.
-- The requests are built in advance, because wrk shares its cores with the server.
local requests, index = {}, 0

function init(args)
  for id in io.lines() do
    requests[#requests + 1] = string.format("GET /api/v1/items/42 HTTP/1.1\r\nHost: bench\r\n%s: %s\r\n\r\n", args[1], id)
  end
end

function request()
  index = index % #requests + 1
  return requests[index]
end

-- Prints the success count, the error count, the duration in nanoseconds, and the p50 and p99 in microseconds.
function done(summary, latency)
  local errors = summary.errors
  print(string.format("result: %d %d %d %d %d", summary.requests - errors.status,
    errors.status + errors.connect + errors.read + errors.write + errors.timeout, summary.duration * 1000,
    latency:percentile(50), latency:percentile(99)))
end
