-- From events to items, and from an item to lines of Markdown.

local wording = require("eyrie.wording")

local OUTPUT_LINES_MAX = 10
local FILES_NAMED_MAX = 5

local Timeline = {}
Timeline.__index = Timeline

function Timeline.new()
  return setmetatable({ items = {}, by_key = {} }, Timeline)
end

local function settles(event, text)
  return text ~= nil and text ~= "" and not event.truncated
end

--- Returns the item that the event changed.
function Timeline:add(event)
  local kind, step = event.type:match("^([^.]*)%.?(.*)")
  local request_id = event.approvalId or event.inputId
  local key = request_id and kind .. request_id or event.openedSeq or event.sessionSeq
  local item = self.by_key[key]
  if not item then
    item = { kind = kind, body = "", seq = event.openedSeq or event.sessionSeq, fields = {} }
    self.by_key[key] = item
    -- A replay leaves out settled deltas, so a message may begin before items that were added earlier.
    local place = #self.items + 1
    while place > 1 and self.items[place - 1].seq > item.seq do
      place = place - 1
    end
    table.insert(self.items, place, item)
  end
  local text = event.text or event.output
  if step == "delta" then
    item.body = item.body .. text
  elseif settles(event, text) or item.body == "" then
    item.body = text or ""
  end
  item.fields = vim.tbl_extend("force", item.fields, event)
  if event.type == "session.rewound" then
    for _, earlier in ipairs(self.items) do
      if earlier.seq > event.afterSeq and earlier.seq <= event.sessionSeq - event.seq then
        earlier.kind, earlier.lines = "rewound", nil -- Nothing draws that kind.
      end
    end
  end
  return item
end

--- The oldest approval or question that waits for an answer, as its event.
function Timeline:pending()
  for _, item in ipairs(self.items) do
    if item.fields.type == "approval.requested" or item.fields.type == "input.requested" then
      return item.fields
    end
  end
end

local function prefixed(prefix, text)
  return prefix .. text:gsub("\n+$", ""):gsub("\n", "\n" .. prefix)
end

local function tail(text)
  local lines = vim.split(vim.trim(text), "\n")
  if #lines > OUTPUT_LINES_MAX then
    lines = { "…", unpack(lines, #lines - OUTPUT_LINES_MAX + 1) }
  end
  return table.concat(lines, "\n")
end

local function diffs(fields)
  local blocks = vim.tbl_map(function(diff)
    return "\n```diff\n" .. diff.unified:gsub("\n$", "") .. "\n```"
  end, fields.diffs or {})
  return table.concat(blocks)
end

--- What a yes would allow. A title alone, such as an MCP tool's name, does not say.
local function proposal(fields)
  if fields.input == nil or #(fields.diffs or {}) > 0 then
    return diffs(fields)
  end
  return "\n\n" .. prefixed("    ", vim.inspect(fields.input))
end

local WAITING = "waiting: press <CR> here, or run :EyrieAnswer"

local draw = {}

function draw.message(fields, body)
  if fields.type == "message.retracted" or body == "" then
    return nil
  elseif fields.role == "user" then
    return (fields.automatic and "## Sent automatically" or "## You") .. "\n\n" .. body .. "\n\n## Agent"
  end
  return fields.role == "reasoning" and prefixed("> ", body) or body
end

function draw.tool(fields, body)
  local output = body ~= "" and "\n\n" .. prefixed("    ", tail(body)) or ""
  return ("**%s** (%s)"):format(fields.title, fields.status or "running") .. diffs(fields) .. output
end

function draw.approval(fields, body)
  local heading = ("**Allow?** %s (%s)"):format(fields.title, fields.decision or fields.status or WAITING)
  return heading .. (body ~= "" and "\n\n" .. body or "") .. (fields.status and "" or proposal(fields))
end

function draw.input(fields)
  local lines = vim.tbl_map(function(question)
    local answer = (fields.answers or {})[question.id]
    local state = answer and table.concat(answer, ", ") or fields.status and "no answer" or WAITING
    return ("**Question:** %s (%s)"):format(question.text, state)
  end, fields.questions)
  return table.concat(lines, "\n")
end

function draw.plan(fields)
  local lines = vim.tbl_map(function(step)
    return ("- [%s] %s"):format(step.status == "completed" and "x" or " ", step.text)
  end, fields.steps)
  return table.concat(lines, "\n")
end

function draw.notice(_, body)
  return prefixed("> ", wording.in_commands(body))
end

local function some_names(paths)
  local names = vim.tbl_map(function(path)
    return vim.fn.fnamemodify(path, ":t")
  end, vim.list_slice(paths, 1, FILES_NAMED_MAX))
  return table.concat(names, ", ") .. (#paths > #names and ", …" or "")
end

function draw.files(fields)
  local paths = vim.tbl_map(function(file)
    return file.path
  end, fields.files)
  local parts = #paths > 0 and { ("*Changed %s*"):format(some_names(paths)) } or {}
  if fields.uncovered then
    table.insert(parts, ("*No diff or undo for %s*"):format(some_names(fields.uncovered)))
  end
  return table.concat(parts, " ")
end

function draw.session(fields)
  return fields.type == "session.rewound" and "*Turns were undone here.*" or nil
end

function draw.run(fields)
  if fields.status and fields.status ~= "completed" then
    return ("*The run %s.*"):format(fields.error and "failed: " .. fields.error.message or "was interrupted")
  end
end

--- An item's lines and the blank one after them, or none. A sub-agent's work is quoted.
function Timeline.lines(item)
  local text = draw[item.kind] and draw[item.kind](item.fields, item.body)
  if not text then
    return {}
  end
  return vim.split(prefixed(item.fields.parentToolCallId and "> " or "", text) .. "\n", "\r?\n")
end

return Timeline
