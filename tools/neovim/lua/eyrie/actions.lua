-- What the commands do. Neovim has one connection, and shows one session at a time.

local Connection = require("eyrie.connection")
local View = require("eyrie.view")
local dialogs = require("eyrie.dialogs")
local files = require("eyrie.files")
local prompts = require("eyrie.prompts")
local settings = require("eyrie.settings").values
local wording = require("eyrie.wording")

local WINDOW_MS = 50
local RECONNECT_MS = 500
local MAY_CHANGE_FILES = { ["tool.completed"] = true, ["run.completed"] = true, ["session.rewound"] = true }

local M = {}

local listener = {}
local wanting_session = {}
local connection, view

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

local function call(method, params, expected)
  local failure, result = dialogs.await(request, method, params)
  if failure and expected and expected[failure.code] then
    return nil, wording.in_commands(failure.message)
  end
  return failure and error(wording.in_commands(failure.message), 0) or result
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
  local is_usual = provider == nil or provider == settings.provider
  local session = call("session.create", {
    providerId = provider or settings.provider or call("initialize", {}).defaultProvider,
    cwd = vim.fn.getcwd(),
    model = is_usual and settings.model or nil,
    sessionConfig = { mode = settings.mode },
  })
  return session.id
end

--- The session that is shown, or else a new one. Commands in quick succession get the same one.
local function shown_session()
  return dialogs.in_order(wanting_session, function()
    if not view then
      show(new_session())
    end
    return view.session_id
  end)
end

--- Starts the agent while the user types. If that fails, the prompt will say why.
local function warm()
  if view and connection then
    request("session.warm", { sessionId = view.session_id }, function() end)
  end
end

vim.api.nvim_create_autocmd("CmdlineChanged", {
  group = vim.api.nvim_create_augroup("eyrie.warm", {}),
  pattern = ":",
  callback = function()
    if vim.fn.getcmdline():find("^%A*Eyrie!? $") then
      warm()
    end
  end,
})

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
  if not text then
    warm()
    text = dialogs.input("Prompt:")
  end
  if not text then
    return
  end
  table.insert(parts, { type = "text", text = text })
  local session_id = shown_session()
  show(session_id)
  prompts.send(call, session_id, parts)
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
  warm()
end)

M.open = action(function(session_id)
  if session_id then
    return show(call("session.get", { sessionId = session_id }).id)
  end
  local sessions = dialogs.unless_typing("EyrieOpen", function()
    local items = call("session.list", { cwd = vim.fn.getcwd() }).items
    return #items > 0 and items or error("This directory has no sessions yet. Run :Eyrie.", 0)
  end)
  local chosen = dialogs.select("Session", sessions, function(session)
    return ("%s (%s, %s)"):format(session.title or "Untitled", session.providerId, session.status)
  end)
  if chosen then
    show(chosen.id)
  end
end)

--- Offers what `list` finds among the session's options, as `{ id, label }`, and gives the chosen id.
local function pick(what, list)
  local choices = dialogs.unless_typing("Eyrie" .. what, function()
    local found = list(call("session.options", { sessionId = shown_session() }))
    return #found > 0 and found or error(("This agent lists no %s. Name one."):format(what:lower()), 0)
  end)
  return (dialogs.option(what, choices) or {}).id
end

M.mode = action(function(mode)
  mode = mode or pick("Mode", function(options)
    local field = vim.iter(options.sessionConfig):find(function(each)
      return each.id == "mode"
    end)
    return vim.tbl_map(function(choice)
      return { id = choice.value, label = choice.value, description = choice.name }
    end, field and field.choices or {})
  end)
  if mode then
    call("session.update", { sessionId = shown_session(), sessionConfig = { mode = mode } })
    dialogs.tell(("the mode is %s."):format(mode))
  end
end)

M.model = action(function(model)
  model = model or pick("Model", function(options)
    return vim.tbl_map(function(each)
      return { id = each.id, label = each.name, description = each.description }
    end, options.models)
  end)
  if model then
    call("session.update", { sessionId = shown_session(), model = model })
    dialogs.tell(("the model is %s."):format(model))
  end
end)

M.trust = action(function(trusted)
  local project_id = call("session.get", { sessionId = shown_session() }).projectId
  local project = call("project.update", { projectId = project_id, trusted = trusted })
  dialogs.tell(("%s is %s."):format(project.name, trusted and "trusted" or "no longer trusted"))
end)

--- The last turn that is not undone, or with a `count` of 2 the one before it.
local function recent_turn(count)
  local turns, params = {}, { sessionId = current_view().session_id }
  repeat
    local page = call("run.list", params)
    vim.list_extend(turns, vim.tbl_filter(function(run)
      return run.kind == "turn" and not run.rewound
    end, page.items))
    params.cursor = page.nextCursor
  until not params.cursor
  return turns[#turns + 1 - count] or error(("The session has %d turn(s) that are not undone."):format(#turns), 0)
end

M.diff = action(function(count)
  local diffs = call("run.diff", { runId = recent_turn(count).id })
  if #diffs == 0 then
    return dialogs.tell("that turn changed no file.")
  end
  files.show_diffs(diffs)
end)

--- Buffers follow their files when the rewind's events arrive, as they do after a turn.
M.undo = action(function(count, with_files)
  local turn = recent_turn(count)
  local undone = call("session.rewind", { sessionId = turn.sessionId, beforeRunId = turn.id, files = with_files })
  local kept = vim.tbl_map(function(file)
    return vim.fn.fnamemodify(file.path, ":.")
  end, vim.list_slice(undone.kept or {}, 1, 10))
  local rest = #kept > 0 and (" %d left as they are: %s"):format(#undone.kept, table.concat(kept, ", ")) or ""
  dialogs.tell(("undone, and %d file(s) put back.%s"):format(#undone.files, rest))
end)

return M
