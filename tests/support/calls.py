"""Tool calls, for a plan."""


def read(path, **more):
    return "read", {"path": str(path), **more}


def write(path, content="x"):
    return "write", {"path": str(path), "content": content}


def edit(path, old, new, **more):
    return "edit", {"path": str(path), "old_string": old, "new_string": new, **more}


def sh(command, **more):
    return "shell", {"command": command, **more}


def spawn(name, **more):
    return "agent", {"action": "start", "name": name, "prompt": f"JOB {name}", **more}


def control(action, name=None, **more):
    return "agent", {"action": action, "agent_id": name, **more}
