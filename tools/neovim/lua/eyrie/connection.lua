-- One `eyrie serve` process: frames in and out, and replies matched to requests.

local HEADER_BYTES = 4
local STDERR_TAIL_BYTES = 2000

local Connection = {}
Connection.__index = Connection

local function encode_frame(message)
  local body = vim.mpack.encode(message)
  local function byte(place)
    return math.floor(#body / 256 ^ place) % 256
  end
  return string.char(byte(3), byte(2), byte(1), byte(0)) .. body
end

local function frame_size(data, start)
  local a, b, c, d = data:byte(start, start + HEADER_BYTES - 1)
  return HEADER_BYTES + (d and ((a * 256 + b) * 256 + c) * 256 + d or 0)
end

--- `listener` has `on_notification(method, params)` and `on_close(was_working)`.
function Connection.open(command, listener)
  local self = setmetatable({
    listener = listener,
    last_id = 0,
    on_reply = {},
    chunks = {},
    bytes_missing = HEADER_BYTES,
    stderr = "",
  }, Connection)
  local ok, process = pcall(vim.system, command, {
    stdin = true,
    stdout = vim.schedule_wrap(function(_, chunk)
      self:read(chunk or "")
    end),
    stderr = function(_, chunk)
      self.stderr = (self.stderr .. (chunk or "")):sub(-STDERR_TAIL_BYTES)
    end,
  }, vim.schedule_wrap(function()
    self:close()
  end))
  if not ok then
    error(("`%s` cannot be started. Install eyrie-trio, or set `command`."):format(command[1]), 0)
  end
  self.process = process
  return self
end

--- `on_reply(failure, result)` is called once, even if the process ends first.
function Connection:request(method, params, on_reply)
  self.last_id = self.last_id + 1
  self.on_reply[self.last_id] = on_reply
  self.process:write(encode_frame({ id = self.last_id, method = method, params = params }))
end

--- Chunks are joined only when they complete a frame, so a large one is not copied again and again.
function Connection:read(chunk)
  table.insert(self.chunks, chunk)
  self.bytes_missing = self.bytes_missing - #chunk
  if self.bytes_missing > 0 then
    return
  end
  local data, start, bodies = table.concat(self.chunks), 1, {}
  while start + frame_size(data, start) - 1 <= #data do
    local after = start + frame_size(data, start)
    table.insert(bodies, data:sub(start + HEADER_BYTES, after - 1))
    start = after
  end
  self.chunks = { data:sub(start) }
  self.bytes_missing = frame_size(data, start) - #self.chunks[1]
  for _, body in ipairs(bodies) do
    -- One by one, since a reply may open a dialog, during which more is read.
    vim.schedule(function()
      self:deliver(vim.mpack.decode(body))
    end)
  end
end

function Connection:deliver(message)
  local on_reply = self.on_reply[message.id]
  if message.method then
    self.listener.on_notification(message.method, message.params)
  elseif on_reply then
    self.on_reply[message.id] = nil
    self.was_working = self.was_working or message.result ~= nil
    on_reply(message.error, message.result)
  elseif message.error then
    self.stderr = message.error.message
  end
end

function Connection:close()
  vim.schedule(function() -- After the frames that `read` has scheduled.
    self.listener.on_close(self.was_working)
    for _, on_reply in pairs(self.on_reply) do
      on_reply({ code = "daemon.crashed", message = vim.trim("The daemon went away. " .. self.stderr) })
    end
  end)
end

return Connection
