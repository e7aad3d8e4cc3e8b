-- Waiting and asking the user, from inside a coroutine. Each question returns nil if the user backs out.

local M = {}

--- Calls `start(..., callback)` and waits until it calls back.
function M.await(start, ...)
  local task, arguments = coroutine.running(), { ... }
  table.insert(arguments, vim.schedule_wrap(function(...)
    assert(coroutine.resume(task, ...))
  end))
  start(unpack(arguments))
  return coroutine.yield()
end

function M.sleep(milliseconds)
  M.await(function(go_on)
    vim.defer_fn(go_on, milliseconds)
  end)
end

--- Returns `body(...)`, which it calls once those who came earlier with the same `waiting` list are done.
function M.in_order(waiting, body, ...)
  local place = {}
  table.insert(waiting, place)
  if #waiting > 1 then
    M.await(function(go_on)
      place.go_on = go_on
    end)
  end
  local ok, result = pcall(body, ...)
  table.remove(waiting, 1)
  if waiting[1] then
    waiting[1].go_on()
  end
  if not ok then
    error(result, 0)
  end
  return result
end

--- Returns the result of `wait()`, for a dialog to show. Fails if the user has typed on meanwhile.
function M.unless_typing(command, wait)
  local has_typed = false
  local listener = vim.on_key(function(_, typed)
    has_typed = has_typed or typed ~= ""
  end)
  local ok, result = pcall(wait)
  vim.on_key(nil, listener)
  if not ok or has_typed then
    error(ok and ("the list is ready. Run :%s again."):format(command) or result, 0)
  end
  return result
end

--- Pickers fail on a line break, and Vim's functions on a NUL.
local function one_line(text)
  return (text:gsub("[%z\1-\32]+", " "))
end

--- A message that takes no key, as a long one would with "Press ENTER". What does not fit is in `:messages`.
function M.tell(text, level)
  text = "eyrie: " .. text
  if vim.fn.strdisplaywidth(text) <= vim.v.echospace and not text:find("\n") then
    vim.cmd.redraw() -- Or it would pile up on the message before.
    return vim.notify(text, level)
  end
  local can_skip_prompt = vim.fn.exists("&messagesopt") == 1 -- It came with Neovim 0.11.
  local more, options = vim.o.more, can_skip_prompt and vim.o.messagesopt
  if options then
    vim.o.more, vim.o.messagesopt = false, options:gsub("hit%-enter", "wait:0")
  end
  vim.notify(text, level)
  if options then
    vim.o.more, vim.o.messagesopt = more, options
    vim.cmd.redraw()
    local rest = "… :messages"
    text = vim.fn.printf("%." .. math.max(vim.v.echospace - #rest, 1) .. "S", one_line(text))
    vim.api.nvim_echo({ { text .. rest, "WarningMsg" } }, false, {})
  end
end

function M.select(prompt, choices, label)
  local function format_item(choice)
    return one_line(label(choice))
  end
  return (M.await(vim.ui.select, choices, { prompt = one_line(prompt), format_item = format_item }))
end

function M.input(prompt)
  local text = M.await(vim.ui.input, { prompt = one_line(prompt) .. " " })
  return text ~= "" and text or nil
end

function M.option(prompt, options)
  return M.select(prompt, options, function(option)
    return option.label .. (option.description and ": " .. option.description or "")
  end)
end

local OTHER, DONE = { label = "Something else…" }, { label = "Done" }

local function typed(question)
  if not question.secret then
    return M.input(question.text)
  end
  local text = vim.fn.inputsecret(one_line(question.text) .. " ")
  return text ~= "" and text or nil
end

local function answer(question)
  if #question.options == 0 then
    local text = typed(question)
    return text and { text }
  end
  local values = {}
  repeat
    local options = vim.tbl_filter(function(option)
      return not vim.list_contains(values, option.id)
    end, question.options)
    vim.list_extend(options, question.freeText and { OTHER } or {})
    vim.list_extend(options, #values > 0 and { DONE } or {})
    local chosen = M.option(question.text, options)
    if chosen == DONE then
      break
    end
    local value = chosen and (chosen.id or typed(question))
    if not value then
      return nil
    end
    table.insert(values, value)
  until not question.multiple
  return values
end

function M.answers(questions)
  local answers = {}
  for _, question in ipairs(questions) do
    answers[question.id] = answer(question)
    if not answers[question.id] then
      return nil
    end
  end
  return answers
end

return M
