-- The daemon's advice names its methods. Here the user needs a command.

local ADVICE = {
  { "To trust it, use .*", "To trust it, run :EyrieTrust." },
  { "Name [^.]* in paths%.", "`eyrie undo --path` chooses files." },
  { "with files: false%.", "with :EyrieUndo!" },
}

local M = {}

function M.in_commands(message)
  for _, advice in ipairs(ADVICE) do
    message = message:gsub(advice[1], advice[2])
  end
  return message
end

return M
