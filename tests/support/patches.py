"""Patches in Codex's format, for a plan."""


def patch_text(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


def patch(*lines):
    return "apply_patch", {"input": patch_text(*lines)}
