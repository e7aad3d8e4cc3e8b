-- The plugin's interface is this `setup` and the commands. Its other modules are private.

return { setup = require("eyrie.settings").setup }
