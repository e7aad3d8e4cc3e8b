-- The buffer that shows one session.

local Timeline = require("eyrie.timeline")

local View = {}
View.__index = View

--- It takes over the windows of the view `before`, if there is one.
function View.new(session_id, before)
  local buffer = vim.api.nvim_create_buf(false, true)
  if before and vim.api.nvim_buf_is_valid(before.buffer) then
    for _, window in ipairs(vim.fn.win_findbuf(before.buffer)) do
      vim.api.nvim_win_set_buf(window, buffer)
    end
    vim.api.nvim_buf_delete(before.buffer, { force = true })
  end
  vim.api.nvim_buf_set_name(buffer, "eyrie://" .. session_id)
  local self = { session_id = session_id, buffer = buffer, timeline = Timeline.new(), cursor = 0 }
  setmetatable(self, View):load()
  -- `:edit` empties the buffer, and `:bdelete` also resets its options.
  vim.api.nvim_create_autocmd("BufReadCmd", {
    buffer = buffer,
    callback = function()
      self:load()
    end,
  })
  return self
end

function View:load()
  local buffer = self.buffer
  vim.bo[buffer].buftype, vim.bo[buffer].bufhidden, vim.bo[buffer].swapfile = "nofile", "hide", false
  vim.bo[buffer].modeline = false -- An agent's text must not set options.
  vim.bo[buffer].undolevels = -1
  vim.bo[buffer].filetype = "markdown"
  vim.keymap.set("n", "<CR>", "<Cmd>EyrieAnswer<CR>", { buffer = buffer, desc = "Answer the agent" })
  vim.keymap.set("n", "<C-c>", "<Cmd>EyrieStop<CR>", { buffer = buffer, desc = "Interrupt the turn" })
  for _, item in ipairs(self.timeline.items) do
    item.lines = nil
  end
  self:redraw()
end

--- Opens a window on it, unless there is one, and leaves the cursor where it is.
function View:show()
  if vim.fn.bufwinid(self.buffer) == -1 then
    local window = vim.api.nvim_open_win(self.buffer, false, { split = "right", win = -1 })
    vim.wo[window][0].wrap, vim.wo[window][0].linebreak = true, true
    vim.api.nvim_win_set_cursor(window, { vim.api.nvim_buf_line_count(self.buffer), 0 })
  end
end

function View:is_alive()
  return vim.api.nvim_buf_is_loaded(self.buffer)
end

function View:add_page(page)
  for _, event in ipairs(page.events) do
    self.timeline:add(event).lines = nil
  end
  self.cursor = page.throughSeq
  if self:is_alive() then
    self:redraw()
  end
end

--- Rewrites the buffer from the first item that changed. A window on the last line stays on it.
function View:redraw()
  local kept, lines, has_changed = 0, {}, false
  for _, item in ipairs(self.timeline.items) do
    has_changed = has_changed or not item.lines
    item.lines = item.lines or Timeline.lines(item)
    if has_changed then
      vim.list_extend(lines, item.lines)
    else
      kept = kept + #item.lines
    end
  end
  local following = vim.tbl_filter(function(window)
    return vim.api.nvim_win_get_cursor(window)[1] == vim.api.nvim_buf_line_count(self.buffer)
  end, vim.fn.win_findbuf(self.buffer))
  vim.bo[self.buffer].modifiable = true
  vim.api.nvim_buf_set_lines(self.buffer, kept, -1, false, lines)
  vim.bo[self.buffer].modifiable = false
  for _, window in ipairs(following) do
    vim.api.nvim_win_set_cursor(window, { vim.api.nvim_buf_line_count(self.buffer), 0 })
  end
end

return View
