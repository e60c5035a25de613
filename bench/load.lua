-- For wrk: makes every request distinct, and checks every reply.
-- Arguments: FILE_PREFIX PATH BODY EXPECTED...
-- ORDER in the path or body becomes a value that no other request has. An empty BODY makes a GET.
-- A reply is right if it is a 200 that holds every EXPECTED text. Call ids of right replies go to
-- FILE_PREFIX.THREAD. If LOAD_PORTS lists ports of the URL's host, the threads take one each in turn.

local threads = {}

function setup(thread)
  table.insert(threads, thread)
  thread:set("thread_number", #threads)
  local ports = {}
  for port in (os.getenv("LOAD_PORTS") or ""):gmatch("%d+") do table.insert(ports, port) end
  if #ports > 1 then
    local port = ports[(#threads - 1) % #ports + 1]
    thread.addr = wrk.lookup(wrk.host, port)[1]
    thread:set("own_host", wrk.host .. ":" .. port)
  end
end

local head, tail, expected, call_ids
local sent = 0

function init(args)
  right, wrong, first_wrong = 0, 0, ""
  call_ids = assert(io.open(args[1] .. "." .. thread_number, "w"))
  expected = { unpack(args, 4) }
  -- Orders have one width, so the request is formatted once, Content-Length included.
  local blank = string.rep("#", 12)
  local path, body = args[2]:gsub("ORDER", blank), args[3]:gsub("ORDER", blank)
  wrk.headers["Host"] = own_host or wrk.headers["Host"]
  local formatted = body == "" and wrk.format("GET", path) or wrk.format("POST", path, nil, body)
  head, tail = formatted:match("^(.*)" .. blank .. "(.*)$")
end

function request()
  sent = sent + 1
  return head .. string.format("%02d%010d", thread_number, sent) .. tail
end

function response(status, headers, body)
  local ok = status == 200
  for _, text in ipairs(expected) do
    ok = ok and body:find(text, 1, true)
  end
  if ok then
    right = right + 1
    local id = headers["effectgate-call"] or body:match('"id":"(call_[^"]+)"')
    if id then call_ids:write(id, "\n") end
  else
    wrong = wrong + 1
    if wrong == 1 then first_wrong = status .. " " .. body end
  end
end

function done(summary, latency)
  local right, wrong = 0, 0
  for _, thread in ipairs(threads) do
    right, wrong = right + thread:get("right"), wrong + thread:get("wrong")
    if thread:get("wrong") > 0 then print("a wrong reply: " .. thread:get("first_wrong")) end
  end
  local errors = summary.errors
  print(string.format(
    '{"right": %d, "wrong": %d, "seconds": %f, "p50_ms": %f, "p99_ms": %f}',
    right, wrong + errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
