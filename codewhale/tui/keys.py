"""The keys, as /help lists them."""

KEYS = {
    "Enter": "send; while an agent works, it is queued and steers it",
    "Ctrl+J, Alt+Enter": "new line; so do Shift+Enter, and Enter after a backslash",
    "Tab": "complete /commands, agent names and @files; else move the focus",
    "Up, Down": "earlier and later prompts; Up first takes a queued message back",
    "Ctrl+R": "search the earlier prompts",
    "!COMMAND": "run a command yourself; the agent in view is told",
    "Ctrl+G": "edit the draft in $EDITOR",
    "Esc": "from a child, back to the root; on the root, interrupt it",
    "Ctrl+X": "interrupt the agent in view",
    "Shift+Tab": "cycle through plan, ask and edit",
    "Ctrl+T": "the agent panel; there, Right lists actions and Ctrl+F finds an agent",
    "Alt+Up, Alt+Down": "view the previous or next agent",
    "Ctrl+Y, Ctrl+N": "allow once, deny",
    "Ctrl+S": "allow, and stop asking; it shows the rules to choose from",
    "Ctrl+L": "all the requests that wait, each in full",
    "PageUp, PageDown": "scroll; Ctrl+End follows the end again",
    "Ctrl+O": "unfold or fold all calls; a click does one",
    "Ctrl+F": "search the transcript",
    "Ctrl+C": "copy the selection, else clear the draft, else interrupt the root; twice quits",
    "Ctrl+P": "the command palette",
}
