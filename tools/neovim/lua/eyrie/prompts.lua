-- Getting a prompt into a session whose turn may begin or end at any moment.
-- The daemon's queue is not used: an interrupt or a failure would hold the prompt there, unseen.

local dialogs = require("eyrie.dialogs")

local POLL_MS = 50
local NOT_NOW = { ["resource.conflict"] = true, ["provider.unsupported"] = true }

local M = {}

local senders = vim.defaulttable(function() -- By session.
  return {}
end)

--- Not every agent can be steered, nor a turn that is ending, nor a control run. Those are waited for.
local function start_or_steer(call, session_id, parts)
  local function get()
    return call("session.get", { sessionId = session_id })
  end
  local before = get()
  local is_active = before.status == "active"
  local params = { sessionId = session_id, parts = parts, recover = not is_active or nil }
  local _, refusal = call(is_active and "turn.steer" or "turn.start", params, NOT_NOW)
  if not refusal then
    return
  end
  local now = get()
  if not is_active and now.lastSeq == before.lastSeq then -- No run got in first, so the refusal stands.
    error(refusal, 0)
  elseif is_active and now.status == "active" then
    dialogs.tell("the prompt waits for this run. To end it, run :EyrieStop.")
    repeat
      dialogs.sleep(POLL_MS)
    until get().status ~= "active"
  end
  return start_or_steer(call, session_id, parts)
end

--- `call(method, params, expected)` gives the result, or nil and the message if its code is `expected`.
function M.send(call, session_id, parts)
  dialogs.in_order(senders[session_id], function()
    local ok, problem = pcall(start_or_steer, call, session_id, parts)
    if not ok then -- It may have been typed long ago.
      error(("%s\nThe prompt was: %s"):format(problem, parts[#parts].text), 0)
    end
  end)
end

return M
