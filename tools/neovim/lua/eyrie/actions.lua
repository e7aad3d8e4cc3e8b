-- What the commands do. Neovim has one connection, and shows one session at a time.

local Connection = require("eyrie.connection")
local View = require("eyrie.view")
local dialogs = require("eyrie.dialogs")
local files = require("eyrie.files")

local WINDOW_MS = 50
local RECONNECT_MS = 500
local MAY_CHANGE_FILES = { ["tool.completed"] = true, ["run.completed"] = true, ["session.rewound"] = true }

-- For refusals whose own advice names a method that has no command here.
local ADVICE = {
  ["turn.steer provider.unsupported"] = "This agent takes no prompt during a turn. Wait, or run :EyrieStop.",
}

local M = {}

local settings = { command = { "eyrie", "serve", "--shared" } }
local listener = {}
local connection, view

--- `command` starts the daemon. `provider`, `model` and `mode` are for new sessions.
function M.setup(options)
  settings = vim.tbl_extend("force", settings, options or {})
end

local function report(problem)
  vim.schedule(function()
    dialogs.tell(problem, vim.log.levels.WARN) -- An error would discard the keys that were typed ahead.
  end)
end

--- Makes a function that runs as a coroutine, and shows its error as a message.
local function action(body)
  return function(...)
    coroutine.wrap(function(...)
      local ok, problem = pcall(body, ...)
      if not ok then
        report(problem)
      end
    end)(...)
  end
end

local function request(method, params, on_reply)
  connection = connection or Connection.open(settings.command, listener)
  connection:request(method, params, on_reply)
end

local function call(method, params)
  local failure, result = dialogs.await(request, method, params)
  return failure and error(ADVICE[method .. " " .. failure.code] or failure.message, 0) or result
end

local function subscribe(shown)
  if shown.is_subscribed then
    return
  end
  local params = { sessionId = shown.session_id, afterSeq = shown.cursor, windowMs = WINDOW_MS }
  request("events.subscribe", params, function(failure, result)
    shown.is_subscribed, shown.subscription_id = not failure, result and result.subscriptionId
    if failure then
      report("The session is no longer followed. " .. failure.message)
    end
  end)
  shown.is_subscribed = true
end

local function show(session_id)
  if not (view and view.session_id == session_id and view:is_alive()) then
    view = View.new(session_id, view)
  end
  subscribe(view)
  view:show()
end

local function on_page(page)
  local waiting_before = view.timeline:pending()
  view:add_page(page)
  local waiting = view.timeline:pending()
  if waiting and waiting ~= waiting_before and page.throughSeq == page.lastSeq then
    -- No dialog opens by itself: it would take the keys that the user is typing as an answer.
    dialogs.tell("the agent is waiting. Run :EyrieAnswer.")
  end
  for _, event in ipairs(page.events) do
    if MAY_CHANGE_FILES[event.type] then
      local kept = table.concat(files.reload(), ", ")
      return kept ~= "" and report(kept .. " changed on disk. Your text is kept; :edit! drops it.")
    end
  end
end

function listener.on_notification(method, params)
  if not view or params.subscriptionId ~= view.subscription_id then
    if method == "events" then -- Of a session that is no longer shown.
      request("subscription.cancel", { subscriptionId = params.subscriptionId }, function() end)
    end
  elseif method == "events" then
    on_page(params)
  elseif method == "subscription.ended" then
    view.is_subscribed = false
    if params.reason == "deleted" then
      view = nil
    elseif params.reason == "failed" then
      report("The session is no longer followed. The daemon's log says why.")
    end
  end
end

local resume = action(function()
  if view then
    subscribe(view)
  end
end)

--- A daemon that died is replaced. One that was told to stop, or that never worked, waits for a command.
function listener.on_close(was_working)
  connection = nil
  if view and view.is_subscribed then
    view.is_subscribed = false
    if was_working then
      vim.defer_fn(resume, RECONNECT_MS)
    end
  end
end

local function new_session(provider)
  local session = call("session.create", {
    providerId = provider or settings.provider or call("initialize", {}).defaultProvider,
    cwd = vim.fn.getcwd(),
    model = settings.model,
    sessionConfig = { mode = settings.mode },
  })
  return session.id
end

local function current_view()
  return view or error("No session is open. Run :Eyrie or :EyrieOpen.", 0)
end

--- The current buffer as it is now, saved or not. Terminals, help and the like are not files.
local function attachment(range)
  local path = vim.api.nvim_buf_get_name(0)
  if not range and (vim.bo.buftype ~= "" or path == "" and not vim.bo.modified) then
    return nil
  end
  local uri = path == "" and "untitled:" or vim.uri_from_bufnr(0)
  local name = path == "" and "untitled" or vim.fn.expand("%:.")
  local first, last = unpack(range or { 1, vim.fn.line("$") })
  return {
    type = "resource",
    uri = range and ("%s#L%d-L%d"):format(uri, first, last) or uri,
    name = range and ("%s:%d-%d"):format(name, first, last) or name,
    text = table.concat(vim.api.nvim_buf_get_lines(0, first - 1, last, false), "\n") .. "\n",
  }
end

--- Starts a turn, or steers the open one. `options` may have `attach` and `range = { first, last }`.
M.prompt = action(function(text, options)
  local parts = { options and options.attach and attachment(options.range) or nil }
  text = text or dialogs.input("Prompt:")
  if not text then
    return
  end
  table.insert(parts, { type = "text", text = text })
  local session_id = view and view.session_id or new_session()
  show(session_id)
  if call("session.get", { sessionId = session_id }).status == "active" then
    call("turn.steer", { sessionId = session_id, parts = parts })
  else
    call("turn.start", { sessionId = session_id, parts = parts, recover = true })
  end
end)

M.answer = action(function()
  local session_id = current_view().session_id
  local waiting = view.timeline:pending() or error("The agent is not waiting for an answer.", 0)
  if waiting.approvalId then
    local option = dialogs.option(waiting.title, waiting.options)
    if option then
      local params = { sessionId = session_id, approvalId = waiting.approvalId, optionId = option.id }
      call("approval.respond", params)
    end
  else
    local answers = dialogs.answers(waiting.questions)
    if answers then
      call("input.respond", { sessionId = session_id, inputId = waiting.inputId, answers = answers })
    end
  end
end)

M.interrupt = action(function()
  call("turn.interrupt", { sessionId = current_view().session_id })
end)

M.new = action(function(provider)
  show(new_session(provider))
end)

M.open = action(function(session_id)
  if session_id then
    return show(call("session.get", { sessionId = session_id }).id)
  end
  local sessions, has_typed = dialogs.watch_keys(function()
    return call("session.list", { cwd = vim.fn.getcwd() }).items
  end)
  if #sessions == 0 then
    error("This directory has no sessions yet. Run :Eyrie.", 0)
  elseif has_typed then
    return dialogs.tell("the sessions are ready. Run :EyrieOpen again.")
  end
  local chosen = dialogs.select("Session", sessions, function(session)
    return ("%s (%s, %s)"):format(session.title or "Untitled", session.providerId, session.status)
  end)
  if chosen then
    show(chosen.id)
  end
end)

return M
