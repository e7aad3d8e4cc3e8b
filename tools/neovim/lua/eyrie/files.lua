-- Shows what the agent wrote, and keeps open buffers in step with it. A bare `:checktime` would open a dialog.

local M = {}

--- Whether its file did not exist when editing began. Only `:file` tells.
local function is_new(buffer)
  return vim.api.nvim_buf_call(buffer, function()
    return vim.fn.execute("file"):find(vim.fn.gettext("[New]"), 1, true) ~= nil
  end)
end

local function may_reload(buffer)
  return vim.api.nvim_buf_call(buffer, function()
    return vim.o.autoread and not vim.bo.modified
  end)
end

--- Reloads it if nothing is lost by that. Returns true, once, if it stays different from its file.
local function is_left_behind(buffer)
  if is_new(buffer) then -- For these `:checktime` asks, whatever FileChangedShell says.
    if not vim.uv.fs_stat(vim.api.nvim_buf_get_name(buffer)) or vim.b[buffer].eyrie_told then
      return false
    elseif may_reload(buffer) then
      vim.api.nvim_buf_call(buffer, function()
        vim.cmd("silent edit")
      end)
      return false
    end
    vim.b[buffer].eyrie_told = true
    return true
  end
  local differs = false
  local handler = vim.api.nvim_create_autocmd("FileChangedShell", {
    buffer = buffer,
    callback = function()
      differs, vim.v.fcs_choice = vim.v.fcs_reason ~= "time" and vim.v.fcs_reason ~= "mode", ""
    end,
  })
  vim.cmd("silent! checktime " .. buffer)
  vim.api.nvim_del_autocmd(handler)
  return differs
end

--- Returns the names of the buffers that were not reloaded. `:write` warns before it overwrites their files.
function M.reload()
  local names = {}
  for _, buffer in ipairs(vim.api.nvim_list_bufs()) do
    local name = vim.api.nvim_buf_get_name(buffer)
    local is_file = vim.api.nvim_buf_is_loaded(buffer) and vim.bo[buffer].buftype == "" and name ~= ""
    if is_file and is_left_behind(buffer) then
      table.insert(names, vim.fn.fnamemodify(name, ":t"))
    end
  end
  return names
end

local diff_buffer

--- In a window that does not take the cursor, since the user may have typed on.
function M.show_diffs(diffs)
  local lines = {}
  for _, diff in ipairs(diffs) do
    vim.list_extend(lines, vim.split(diff.unified, "\n", { trimempty = true }))
    vim.list_extend(lines, diff.truncated and { "The rest of this diff is too long to show." } or {})
  end
  if not (diff_buffer and vim.api.nvim_buf_is_valid(diff_buffer)) then
    diff_buffer = vim.api.nvim_create_buf(false, true) -- A scratch buffer reads no modeline.
    vim.bo[diff_buffer].bufhidden, vim.bo[diff_buffer].filetype = "wipe", "diff"
  end
  vim.bo[diff_buffer].modifiable = true
  vim.api.nvim_buf_set_lines(diff_buffer, 0, -1, false, lines)
  vim.bo[diff_buffer].modifiable = false
  if vim.fn.bufwinid(diff_buffer) == -1 then
    vim.api.nvim_open_win(diff_buffer, false, { split = "below", win = -1 })
  end
end

return M
