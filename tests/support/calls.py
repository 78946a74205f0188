"""Tool calls, for a plan."""


def read(path, **more):
    return "read", {"path": str(path), **more}


def write(path, content="x"):
    return "write", {"path": str(path), "content": content}


def edit(path, old, new, **more):
    return "edit", {"path": str(path), "old_string": old, "new_string": new, **more}


def sh(command, **more):
    return "shell", {"command": command, **more}


def gated(name="go"):
    """A command that notes each start in `began`, and ends once the file `name` exists."""
    return sh(f"echo once >> began; until [ -e {name} ]; do sleep 0.02; done; echo through the gate")


def spawn(name, **more):
    return "agent", {"action": "start", "name": name, "prompt": f"JOB {name}", **more}


def control(action, name=None, **more):
    return "agent", {"action": action, "agent_id": name, **more}
