"""The keys, as /help lists them."""

KEYS = {
    "Enter": "send; while an agent works, it is queued and steers it",
    "Ctrl+J, Shift+Enter": "new line",
    "Tab": "complete /commands, agent names and @files; else move the focus",
    "Up, Down": "earlier and later prompts",
    "!COMMAND": "run a command yourself; the agent in view is told",
    "Ctrl+G": "edit the draft in $EDITOR",
    "Esc": "interrupt the agent in view; the root's children go on",
    "Shift+Tab": "cycle through plan, ask and edit",
    "Ctrl+T": "the agent panel; there: i interrupt, f follow up, b fork, x cancel, d diff, m merge",
    "Alt+Up, Alt+Down": "view the previous or next agent",
    "Ctrl+Y, Ctrl+N": "allow once, deny; Ctrl+L shows all of the request",
    "Ctrl+R, Ctrl+S": "always allow exactly this; allow its like, as the box says",
    "PageUp, PageDown": "scroll; Ctrl+End follows the end again",
    "Ctrl+O": "unfold or fold all calls; a click does one",
    "Ctrl+F": "search the transcript",
    "Ctrl+C": "copy the selected blocks, else clear the draft; twice quits",
    "Ctrl+P": "the command palette",
}
