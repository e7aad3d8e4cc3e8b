-- Getting a prompt into a session whose turn may begin or end at any moment.
-- The daemon's queue is not used: an interrupt or a failure would hold the prompt there, unseen.

local dialogs = require("eyrie.dialogs")

local POLL_MS = 50

local M = {}

local unsent = {} -- Each session's prompts, oldest first.

--- A turn that is ending cannot be steered, nor can a control run. Either is waited for.
local function start_or_steer(call, session_id, parts)
  local function get()
    return call("session.get", { sessionId = session_id })
  end
  local session, has_told = get(), false
  while true do
    local before, is_active = session, session.status == "active"
    local params = { sessionId = session_id, parts = parts, recover = not is_active or nil }
    local _, conflict = call(is_active and "turn.steer" or "turn.start", params, "resource.conflict")
    if not conflict then
      return
    end
    session = get()
    if not is_active and session.lastSeq == before.lastSeq then -- No run got in first, so the refusal stands.
      error(conflict, 0)
    end
    while session.status == "active" and session.lastSeq == before.lastSeq do
      if not has_told then
        has_told = true
        dialogs.tell("the prompt waits for this run to end.")
      end
      dialogs.sleep(POLL_MS)
      session = get()
    end
  end
end

--- `call(method, params, expected_code)` gives the result, or nil and the message of the expected failure.
function M.send(call, session_id, parts)
  local line = unsent[session_id] or {}
  unsent[session_id] = line
  table.insert(line, parts)
  while line[1] ~= parts do
    dialogs.sleep(POLL_MS)
  end
  local ok, problem = pcall(start_or_steer, call, session_id, parts)
  table.remove(line, 1)
  if not ok then
    error(problem, 0)
  end
end

return M
